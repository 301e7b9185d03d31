//! Reads a capture as its nodes did: every frame decoded, every channel opened, every signature checked.

use std::{collections::HashMap, fmt::Debug};

use data_encoding::HEXLOWER;
use keryx_discovery::{AgentRecord, Card, Listing, Posting, Topic, record_key};
use keryx_identity::{Blob, Credential, Did, Notice, Signed, cbor};
use keryx_messaging::{
    Parcel,
    channel::{self, Binding, Envelope, Local, Opener},
    mailbox::Login,
};
use keryx_meta_protocol::{Document, negotiation::Move};
use keryx_wire::{Ask, Frame, Reply, Request, Response};
use minicbor::{Decode, Encode};

use super::{Capture, Link, tap::NETWORK};
use crate::{home::Secrets, link::offline};

struct Reading<'a> {
    capture: &'a Capture,
    agents: &'a HashMap<Did, Secrets>,
    binding: Binding,
    /// By channel, what opens its requests and its replies.
    channels: HashMap<u64, [Opener; 2]>,
    /// By request, its channel or its topic.
    sealed: HashMap<u64, u64>,
    topics: HashMap<u64, Topic>,
    lines: Vec<String>,
}

/// A line for each frame, and one more for each thing inside it.
pub(super) fn transcript(capture: &Capture) -> String {
    let keys = capture.nodes.values().map(|(_, keys)| Secrets::decode(&unhex(keys)).unwrap());
    let agents = keys.map(|secrets| (secrets.key.did(), secrets)).collect();
    capture.links.iter().flat_map(|link| read(capture, &agents, link)).map(|line| line + "\n").collect()
}

fn read(capture: &Capture, agents: &HashMap<Did, Secrets>, link: &Link) -> Vec<String> {
    let sides = link.streams.each_ref().map(|stream| {
        assert!(offline::rewrite_link(stream, usize::MAX) == *stream, "something in a frame was passed over");
        offline::read(stream, 1000).unwrap()
    });
    let [opener, acceptor] = [&link.opener, &link.acceptor].map(|name| unhex(&capture.nodes[name].0));
    let binding = Binding::new(&opener, &acceptor, &sides[1].0.nonce);
    let (channels, sealed, topics, lines) = Default::default();
    let mut reading = Reading { capture, agents, binding, channels, sealed, topics, lines };
    for ((hello, frames), side) in sides.into_iter().zip(["asks", "is answered by"]) {
        reading.lines.push(format!("== {} {side} {}: {hello:?}", link.opener, link.acceptor));
        for frame in frames {
            reading.lines.push(format!("{frame:?}"));
            match frame {
                Frame::Request(id, request) => reading.request(id, request.unwrap()),
                Frame::Response(id, response) => reading.response(id, response),
                Frame::Item(id, sealed) => reading.reply(id, sealed),
                Frame::Credit(..) | Frame::Cancel(_) => {}
            }
        }
    }
    reading.lines
}

impl<'a> Reading<'a> {
    fn request(&mut self, id: u64, request: Request) {
        match request {
            Request::Open(offer) => {
                let local = self.local(offer.header.to);
                let live = channel::accept_live(local, &offer, self.binding, id, self.capture.time).unwrap();
                self.note(&live.peer);
                self.channels.insert(id, [live.opener, live.sealer.opener()]);
                self.sealed.insert(id, id);
            }
            Request::Sealed(channel, sealed) => {
                self.sealed.insert(id, channel);
                self.ask(id, sealed);
            }
            Request::Post(topic, posting) => self.posting(topic, posting),
            Request::Enter((shard, entry)) => {
                let topic = Topic::shard(NETWORK, shard);
                self.note(
                    &*keryx_discovery::Entry::validate(entry, NETWORK, topic, self.capture.time).unwrap(),
                );
            }
            Request::Page(topic, _) => drop(self.topics.insert(id, topic)),
            Request::Register(login, record) => {
                let login = Signed::<Login>::verify(login).unwrap();
                assert_eq!(login.binding, self.binding);
                self.note(&*login);
                self.record(record);
            }
            Request::Deposit(envelope, ..) => self.envelope(&envelope),
            Request::Notice(notice) => self.note(&Notice::verify(notice).unwrap()),
            _ => {}
        }
    }

    fn response(&mut self, id: u64, response: Response) {
        match response {
            Response::Sealed(sealed) => self.reply(id, sealed),
            Response::Outdated(record) => self.record(record),
            Response::Page(page, _) => page.into_iter().for_each(|one| self.posting(self.topics[&id], one)),
            Response::Document(text) => self.document(&text),
            Response::Envelopes(all, _) => all.iter().for_each(|envelope| self.envelope(envelope)),
            Response::Notices(all) => {
                all.into_iter().for_each(|one| self.note(&Notice::verify(one).unwrap()))
            }
            _ => {}
        }
    }

    fn ask(&mut self, id: u64, sealed: Blob) {
        match self.open(id, 0, sealed) {
            Ask::Deliver(parcel) => self.parcel(&parcel),
            Ask::Call(call) | Ask::FirstCall(.., call) => self.text(&call.body),
            Ask::Negotiate(_, Move::Propose(text)) => self.document(&text),
            Ask::Present(presentation, _) => {
                self.note(
                    &presentation
                        .credential
                        .map(|text| Credential::verify(&text, self.capture.time).unwrap()),
                );
            }
            _ => {}
        }
    }

    fn reply(&mut self, id: u64, sealed: Blob) {
        match self.open(id, 1, sealed) {
            Reply::Answer(answer) => self.text(&answer.body),
            Reply::Move(Move::Revise(text)) | Reply::Agreed(text, _) => self.document(&text),
            Reply::Card(card) => self.note(&*Signed::<Card>::verify(card).unwrap()),
            _ => {}
        }
    }

    fn open<T: Encode<()> + for<'b> Decode<'b, ()> + Debug>(
        &mut self,
        id: u64,
        way: usize,
        sealed: Blob,
    ) -> T {
        let plain = self.channels.get_mut(&self.sealed[&id]).unwrap()[way].open(id, sealed).unwrap();
        let value = cbor::from_slice(&plain).unwrap();
        assert!(cbor::to_vec(&value) == *plain, "something in {value:?} was passed over");
        self.note(&value);
        value
    }

    fn envelope(&mut self, bytes: &[u8]) {
        let envelope: Envelope = cbor::from_slice(bytes).unwrap();
        let (from, letter) = envelope.open(self.local(envelope.header.to), self.capture.time).unwrap();
        self.note(&(from, &letter));
        self.parcel(&letter.parcel);
        self.record(letter.record);
    }

    fn parcel(&mut self, parcel: &Parcel) {
        parcel.messages.iter().for_each(|message| self.text(&message.content.body));
        parcel.chunks.iter().for_each(|chunk| self.text(&chunk.data));
    }

    fn record(&mut self, bytes: Blob) {
        let record = AgentRecord::validate(bytes, NETWORK, self.capture.time).unwrap();
        self.note(&(record_key(NETWORK, &record.signer()), &*record));
    }

    fn posting(&mut self, topic: Topic, posting: Posting) {
        if let Posting::Listing(bytes) = posting {
            self.note(&*Listing::validate(bytes, NETWORK, topic, self.capture.time).unwrap());
        }
    }

    fn document(&mut self, text: &[u8]) {
        let document = Document::parse(text).unwrap();
        let hash = document.hash();
        self.note(&(document.name(), hash, document.shape(), Topic::protocol(NETWORK, &hash)));
    }

    fn text(&mut self, bytes: &[u8]) {
        self.note(&String::from_utf8_lossy(bytes));
    }

    fn note(&mut self, value: &impl Debug) {
        self.lines.push(format!("    {value:?}"));
    }

    fn local(&self, did: Did) -> Local<'a> {
        let secrets = &self.agents[&did];
        Local { network: NETWORK, key: &secrets.key, prekeys: secrets.prekeys.chains() }
    }
}

fn unhex(text: &str) -> Vec<u8> {
    HEXLOWER.decode(text.as_bytes()).unwrap()
}
