//! HTTP message signatures (RFC 9421), as ANP uses them for requests and for origin proofs.

use data_encoding::BASE64;
use keryx_node::{Did, Hash, RequestSigner, Timestamp};
use reqwest::Url;
use sfv::{BareItem, Dictionary, FieldType, ListEntry, Parser};

/// How old a signature may be, and how far ahead its signer's clock.
const OLDEST_SECS: i64 = 300;
const EARLIEST_SECS: i64 = 60;
/// For this long a signature could be replayed.
pub(super) const WINDOW: std::time::Duration =
    std::time::Duration::from_secs((OLDEST_SECS + EARLIEST_SECS + 1) as u64);

/// ANP's name for why a request is not authentic, and a sentence of our own.
#[derive(Debug, Clone, Copy)]
pub(super) struct Flaw(pub(super) &'static str, pub(super) &'static str);

/// A signature that is in date and covers what it must. It has not been checked against a key.
pub(super) struct Signature {
    pub(super) key_id: String,
    created: i64,
    pub(super) base: String,
    bytes: Vec<u8>,
}

impl Signature {
    /// Reads the first signature of the two fields. `value` gives each component that it covers.
    pub(super) fn read(
        input: &str,
        signature: &str,
        required: &[&str],
        value: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Flaw> {
        let malformed = Flaw("invalid_request", "the signature's fields are malformed");
        let parse = |field: &str| Parser::new(field).parse::<Dictionary>().map_err(|_| malformed);
        let (label, entry) = parse(input)?.into_iter().next().ok_or(malformed)?;
        let signatures = parse(signature)?;
        let (ListEntry::InnerList(covered), Some(ListEntry::Item(bytes))) = (&entry, signatures.get(&label))
        else {
            return Err(malformed);
        };
        let names = covered.items.iter().map(|item| {
            item.bare_item.as_string().filter(|_| item.params.is_empty()).map(|name| name.as_str())
        });
        let names: Vec<_> = names.collect::<Option<_>>().ok_or(malformed)?;
        if !required.iter().all(|name| names.contains(name))
            || names.iter().enumerate().any(|(at, name)| names[..at].contains(name))
        {
            return Err(Flaw(
                "invalid_request",
                "the signature must cover @method, @target-uri, and with a body content-digest",
            ));
        }
        let text =
            |name: &str| covered.params.get(name).and_then(BareItem::as_string).map(|text| text.as_str());
        let number = |name: &str| covered.params.get(name).and_then(BareItem::as_integer).map(i64::from);
        let created = number("created").ok_or(malformed)?;
        let now = seconds(Timestamp::now());
        if !(now - OLDEST_SECS..=now + EARLIEST_SECS).contains(&created)
            || number("expires").is_some_and(|expires| expires < now)
        {
            return Err(Flaw("invalid_timestamp", "the signature is out of date; check the clocks"));
        }
        if text("alg").is_some_and(|name| name != "ed25519") {
            return Err(Flaw("invalid_verification_method", "only Ed25519 is supported"));
        }
        let lines = names
            .iter()
            .map(|name| Some(format!("\"{name}\": {}\n", value(name)?)))
            .collect::<Option<String>>();
        let parameters = vec![entry.clone()].serialize().ok_or(malformed)?;
        Ok(Self {
            key_id: text("keyid").ok_or(malformed)?.into(),
            created,
            base: format!("{}\"@signature-params\": {parameters}", lines.ok_or(malformed)?),
            bytes: bytes.bare_item.as_byte_sequence().ok_or(malformed)?.into(),
        })
    }

    /// Whether it would have been in date at that time, or before.
    pub(super) fn was_usable_by(&self, time: Timestamp) -> bool {
        self.created <= seconds(time) + EARLIEST_SECS
    }

    /// Returns what tells this signature from any other.
    pub(super) fn check(&self, key: Did) -> Result<Hash, Flaw> {
        let holds = key.signed(self.base.as_bytes(), &self.bytes);
        holds
            .then(|| Hash::of(self.base.as_bytes()))
            .ok_or(Flaw("invalid_signature", "the signature is not valid for this URL and key"))
    }
}

/// The headers that sign a request. ANP's SDKs take only these parameters, in this order.
pub(super) fn sign(
    signer: &RequestSigner,
    method: &str,
    url: &Url,
    body: Option<&[u8]>,
) -> Vec<(&'static str, String)> {
    let digest = body.map(digest);
    let mut components =
        vec![("@method", method), ("@target-uri", url.as_str()), ("@authority", url.authority())];
    components.extend(digest.as_deref().map(|digest| ("content-digest", digest)));
    let names: Vec<_> = components.iter().map(|(name, _)| format!("\"{name}\"")).collect();
    let created = seconds(Timestamp::now());
    let nonce = rand::random::<u128>();
    let parameters = format!(
        "({});created={created};expires={};nonce=\"{nonce:032x}\";keyid=\"{}\"",
        names.join(" "),
        created + OLDEST_SECS,
        signer.key_id()
    );
    let signature = BASE64.encode(&signer.sign(&components, &parameters));
    let headers =
        [("signature-input", format!("sig1={parameters}")), ("signature", format!("sig1=:{signature}:"))];
    headers.into_iter().chain(digest.map(|digest| ("content-digest", digest))).collect()
}

/// As in RFC 9530.
pub(super) fn digest(body: &[u8]) -> String {
    format!("sha-256=:{}:", BASE64.encode(Hash::of(body).as_bytes()))
}

fn seconds(time: Timestamp) -> i64 {
    (time.as_millis() / 1000) as i64
}
