//! Fetching an ANP agent's OpenRPC interfaces, and the documents that they refer to.

use std::collections::{HashMap, HashSet};

use keryx_node::{Code, Result};
use reqwest::Url;
use serde_json::Value;

use super::{
    client::{Client, is_within, link},
    openrpc::{Method, Reader, Tally},
};
use crate::json::items;

/// ANP's SDK can give each method an interface of its own.
const MOST_INTERFACES: usize = 64;
/// Other documents that they refer to.
const MOST_REFERRED: usize = 16;
/// For all of these together, and again for the schemas that are made of them.
const LARGEST: usize = 4 << 20;
/// As many as fit in a warning.
const MOST_PROBLEMS: usize = 8;

/// The methods of one agent's description.
pub(super) struct Interfaces<'a> {
    client: &'a Client,
    description: &'a Value,
    url: &'a Url,
    /// The URL that the user named. Requests are signed only within its domain.
    home: &'a Url,
    /// One that could not be fetched is null.
    referred: HashMap<Url, Value>,
    bytes: usize,
    schema_room: usize,
    tally: Tally,
}

impl<'a> Interfaces<'a> {
    pub(super) fn new(client: &'a Client, description: &'a Value, url: &'a Url, home: &'a Url) -> Self {
        Self {
            client,
            description,
            url,
            home,
            referred: HashMap::new(),
            bytes: 0,
            schema_room: LARGEST,
            tally: Tally::default(),
        }
    }

    /// The methods that can be called, and what is wrong with the first few of the others.
    pub(super) async fn read(mut self) -> Result<(Vec<Method>, Vec<String>)> {
        let listed = items(&self.description["interfaces"]).iter();
        let interfaces: Vec<_> = listed.filter(|interface| interface["protocol"] == "openrpc").collect();
        if interfaces.len() > MOST_INTERFACES {
            return Err(Code::TooLarge.because(format_args!(
                "the ANP agent has {} OpenRPC interfaces; a node reads at most {MOST_INTERFACES}",
                interfaces.len()
            )));
        }
        let mut methods = Vec::new();
        let mut problems = Vec::new();
        let mut guarded = HashSet::new();
        for interface in interfaces {
            for method in self.interface(interface).await? {
                match method {
                    Ok(method) => {
                        if interface["humanAuthorization"] == true {
                            guarded.insert(method.name.clone());
                        }
                        methods.push(method);
                    }
                    Err(problem) if problems.len() < MOST_PROBLEMS => problems.push(problem),
                    Err(_) => {}
                }
            }
        }
        // By name, as a method can be in two interfaces.
        methods.iter_mut().for_each(|method| method.needs_person = guarded.contains(&method.name));
        Ok((methods, problems))
    }

    async fn interface(&mut self, interface: &Value) -> Result<Vec<Result<Method, String>>> {
        let (url, document) = match interface["url"].as_str().and_then(|named| link(self.url, named)) {
            Some(url) if !interface["content"].is_object() => {
                let fetched = self.client.read(&url, is_within(&url, self.home)).await;
                (url, fetched.map_err(|error| error.about("the ANP agent's interface"))?)
            }
            _ => (self.url.clone(), interface["content"].clone()),
        };
        self.count(&document)?;
        loop {
            let mut reader = Reader::new(&document, &url, &self.referred, self.schema_room);
            let mut tally = self.tally;
            let methods = reader.methods(&mut tally, |own| self.server(own, &document))?;
            let Reader { wanted, room, .. } = reader;
            if wanted.is_empty() || self.referred.len() == MOST_REFERRED {
                self.schema_room = room;
                self.tally = tally;
                return Ok(methods);
            }
            for other in wanted.into_iter().take(MOST_REFERRED - self.referred.len()) {
                let fetched = match link(&url, other.as_str()) {
                    Some(_) => {
                        self.client.read(&other, is_within(&other, self.home)).await.unwrap_or_default()
                    }
                    None => Value::Null,
                };
                self.count(&fetched)?;
                self.referred.insert(other, fetched);
            }
        }
    }

    fn server(&self, own: &Value, document: &Value) -> Option<(Url, bool)> {
        let lists = [own, &document["servers"], &self.description["servers"]];
        let url = link(self.url, lists.into_iter().find_map(|servers| servers[0]["url"].as_str())?)?;
        let signed = is_within(&url, self.home);
        Some((url, signed))
    }

    fn count(&mut self, document: &Value) -> Result<()> {
        self.bytes += document.to_string().len();
        if self.bytes > LARGEST {
            return Err(
                Code::TooLarge.because("a node reads at most 4 MiB of an ANP agent's OpenRPC interfaces")
            );
        }
        Ok(())
    }
}
