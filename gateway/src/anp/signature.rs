//! HTTP message signatures (RFC 9421), as ANP uses them for requests and for origin proofs.

use axum::http::request::Parts;
use data_encoding::BASE64;
use keryx_identity::{Invalid, PublicKey, jcs};
use keryx_node::{Hash, RequestSigner, Timestamp};
use percent_encoding::utf8_percent_encode;
use reqwest::Url;
use serde_json::{Value, json};
use sfv::{BareItem, Dictionary, FieldType, ListEntry, Parser};

pub(super) const ORIGIN_SCHEME: &str = "anp-rfc9421-origin-proof-v1";
/// How old a signature may be, and how far ahead its signer's clock.
const OLDEST_SECS: i64 = 300;
const EARLIEST_SECS: i64 = 60;
/// For this long a signature could be replayed.
pub(super) const WINDOW: std::time::Duration =
    std::time::Duration::from_secs((OLDEST_SECS + EARLIEST_SECS + 1) as u64);

/// Why a request is not authentic.
#[derive(Debug, Clone, Copy)]
pub(super) struct AuthError {
    /// ANP's name for it.
    pub(super) code: &'static str,
    pub(super) cause: &'static str,
}

/// A signature that is in date and covers what it must. It has not been checked against a key.
pub(super) struct Signature {
    pub(super) key_id: String,
    created: i64,
    pub(super) base: String,
    bytes: Vec<u8>,
}

impl Signature {
    /// Reads an HTTP request's signature, if it has one, and checks the body against its digest.
    pub(super) fn of_request(
        public_url: &str,
        head: &Parts,
        body: &[u8],
        now: Timestamp,
    ) -> Result<Option<Self>, AuthError> {
        let field = |name: &str| {
            let lines: Vec<_> = head
                .headers
                .get_all(name)
                .iter()
                .filter_map(|line| line.to_str().ok())
                .map(str::trim)
                .collect();
            (!lines.is_empty()).then(|| lines.join(", "))
        };
        let Some((input, signature)) = field("signature-input").zip(field("signature")) else {
            return Ok(None);
        };
        let body_digest = digest(body);
        let digest_matches = match field("content-digest") {
            Some(given) => given.split(',').any(|one| one.trim() == body_digest),
            None => body.is_empty(),
        };
        if !digest_matches {
            return Err(AuthError {
                code: "invalid_content_digest",
                cause: "Content-Digest must have the body's SHA-256",
            });
        }
        // The operator's URL counts and not the Host header, so a request signed for another server fails here.
        let target = format!("{public_url}{}", head.uri.path_and_query().map_or("", |rest| rest.as_str()));
        let url = Url::parse(&target).ok();
        let value = |name: &str| match name {
            "@method" => Some(head.method.to_string()),
            "@target-uri" => Some(target.clone()),
            "@authority" => Some(url.as_ref()?.authority().into()),
            "@scheme" => Some(url.as_ref()?.scheme().into()),
            "@path" => Some(url.as_ref()?.path().into()),
            "@query" => Some(format!("?{}", url.as_ref()?.query().unwrap_or(""))),
            _ => field(name),
        };
        let mut required = vec!["@method", "@target-uri"];
        if !body.is_empty() {
            required.push("content-digest");
        }
        Self::read(&input, &signature, &required, now, value).map(Some)
    }

    /// Reads the first signature of the two fields. `value` gives each component that it covers.
    pub(super) fn read(
        input: &str,
        signature: &str,
        required: &[&str],
        now: Timestamp,
        value: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, AuthError> {
        let malformed = AuthError { code: "invalid_request", cause: "the signature's fields are malformed" };
        let parse = |field: &str| Parser::new(field).parse::<Dictionary>().map_err(|_| malformed);
        let (label, entry) = parse(input)?.into_iter().next().ok_or(malformed)?;
        let signatures = parse(signature)?;
        let (ListEntry::InnerList(covered), Some(ListEntry::Item(bytes))) = (&entry, signatures.get(&label))
        else {
            return Err(malformed);
        };
        let names = covered.items.iter().map(|item| {
            if item.params.is_empty() { item.bare_item.as_string().map(|name| name.as_str()) } else { None }
        });
        let names: Vec<_> = names.collect::<Option<_>>().ok_or(malformed)?;
        if !required.iter().all(|name| names.contains(name))
            || names.iter().enumerate().any(|(at, name)| names[..at].contains(name))
        {
            return Err(AuthError {
                code: "invalid_request",
                cause: "the signature must cover @method, @target-uri, and with a body content-digest",
            });
        }
        let text =
            |name: &str| covered.params.get(name).and_then(BareItem::as_string).map(|text| text.as_str());
        let number = |name: &str| covered.params.get(name).and_then(BareItem::as_integer).map(i64::from);
        let created = number("created").ok_or(malformed)?;
        let now = seconds(now);
        if !(now - OLDEST_SECS..=now + EARLIEST_SECS).contains(&created)
            || number("expires").is_some_and(|expires| expires < now)
        {
            return Err(AuthError {
                code: "invalid_timestamp",
                cause: "the signature is out of date; check the clocks",
            });
        }
        if text("alg").is_some_and(|name| !matches!(name, "ed25519" | "ecdsa-secp256k1-sha256")) {
            return Err(AuthError {
                code: "invalid_verification_method",
                cause: "only Ed25519 and secp256k1 are supported",
            });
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

    /// Returns an id for the signature, by which a replay is recognised.
    pub(super) fn check(&self, key: PublicKey) -> Result<Hash, AuthError> {
        let holds = key.signed(self.base.as_bytes(), &self.bytes);
        holds.then(|| Hash::of(self.base.as_bytes())).ok_or(AuthError {
            code: "invalid_signature",
            cause: "the signature is not valid for this URL and key",
        })
    }
}

/// The headers that sign a request, with the server's nonce or else a random one.
pub(super) fn sign(
    signer: &RequestSigner,
    method: &str,
    url: &Url,
    body: Option<&[u8]>,
    nonce: Option<&str>,
) -> Vec<(&'static str, String)> {
    let digest = body.map(digest);
    let mut components =
        vec![("@method", method), ("@target-uri", url.as_str()), ("@authority", url.authority())];
    components.extend(digest.as_deref().map(|digest| ("content-digest", digest)));
    let (input, signature) = fields(signer, &components, nonce);
    let headers = [("signature-input", input), ("signature", signature)];
    headers.into_iter().chain(digest.map(|digest| ("content-digest", digest))).collect()
}

/// The `auth` of a `direct.send` with these parameters.
pub(super) fn origin_proof(signer: &RequestSigner, params: &Value) -> Result<Value, Invalid> {
    let covered = origin_components(params)?;
    let (input, signature) =
        fields(signer, &covered.each_ref().map(|(name, value)| (*name, value.as_str())), None);
    let [.., (_, digest)] = covered;
    let proof = json!({"contentDigest": digest, "signatureInput": input, "signature": signature});
    Ok(json!({"scheme": ORIGIN_SCHEME, "origin_proof": proof}))
}

/// What the origin proof of a `direct.send` covers. The digest comes last.
pub(super) fn origin_components(params: &Value) -> Result<[(&'static str, String); 3], Invalid> {
    let method = super::direct::SEND;
    let signed = jcs::to_vec(&json!({"method": method, "meta": params["meta"], "body": params["body"]}))?;
    let target = params["meta"]["target"]["did"].as_str().unwrap_or_default();
    let uri = format!("anp://agent/{}", utf8_percent_encode(target, crate::http::RESERVED));
    Ok([("@method", method.into()), ("@target-uri", uri), ("content-digest", digest(&signed))])
}

/// A signature's input and its value. ANP's SDKs take only these parameters, in this order.
fn fields(signer: &RequestSigner, components: &[(&str, &str)], nonce: Option<&str>) -> (String, String) {
    let names: Vec<_> = components.iter().map(|(name, _)| format!("\"{name}\"")).collect();
    let created = seconds(Timestamp::now());
    let nonce = nonce.map_or_else(|| format!("{:032x}", rand::random::<u128>()), Into::into);
    let parameters = format!(
        "({});created={created};expires={};nonce=\"{nonce}\";keyid=\"{}\"",
        names.join(" "),
        created + OLDEST_SECS,
        signer.key_id()
    );
    let signature = BASE64.encode(&signer.sign(components, &parameters));
    (format!("sig1={parameters}"), format!("sig1=:{signature}:"))
}

/// As in RFC 9530.
pub(super) fn digest(body: &[u8]) -> String {
    format!("sha-256=:{}:", BASE64.encode(Hash::of(body).as_bytes()))
}

fn seconds(time: Timestamp) -> i64 {
    (time.as_millis() / 1000) as i64
}

#[cfg(test)]
mod tests {
    use axum::http::Request;
    use data_encoding::BASE64URL_NOPAD;
    use keryx_identity::AgentKey;
    use keryx_node::Domain;

    use super::*;
    use crate::testing::OfflineNode;

    const CREATED: i64 = 1_618_884_473;
    const SERVER: &str = "https://shop.example";
    /// The body and the digest of the examples in RFC 9530.
    const BODY: &[u8] = br#"{"hello": "world"}"#;
    const DIGEST: &str = "sha-256=:X48E9qOokqqrvdts8nOJRJN3OWDUoyWxBf7kbu9DBPE=:";
    const COVERED: &str = r#"("@method" "@target-uri" "content-digest")"#;

    /// `test-key-ed25519` of RFC 9421, B.1.4.
    fn key() -> AgentKey {
        let seed = BASE64URL_NOPAD.decode(b"n4Ni-HpISpVObnQMW0wOhCKROaIKqKtW_2ZYb2p9KcU").unwrap();
        AgentKey::from_seed(&seed.try_into().unwrap())
    }

    fn at(seconds_after_signing: i64) -> Timestamp {
        Timestamp::from_millis((CREATED + seconds_after_signing) as u64 * 1000)
    }

    fn post<'a>(headers: impl IntoIterator<Item = (&'a str, String)>) -> Parts {
        let mut request = Request::post("/anp/shop/rpc?a=1");
        for (name, value) in headers {
            request = request.header(name, value);
        }
        request.body(()).unwrap().into_parts().0
    }

    fn signed(covered: &str, more_parameters: &str) -> Parts {
        let parameters = format!(r#"{covered};created={CREATED};keyid="k"{more_parameters}"#);
        let components = [
            ("@method", "POST"),
            ("@target-uri", "https://shop.example/anp/shop/rpc?a=1"),
            ("content-digest", DIGEST),
        ];
        let signature = BASE64.encode(&key().sign_request(&components, &parameters));
        post([
            ("signature-input", format!("sig1={parameters}")),
            ("signature", format!("sig1=:{signature}:")),
            ("content-digest", DIGEST.into()),
        ])
    }

    fn with_header(mut head: Parts, name: &'static str, value: &str) -> Parts {
        head.headers.insert(name, value.parse().unwrap());
        head
    }

    /// "ok", or ANP's name for the error.
    fn verdict(server: &str, head: &Parts, body: &[u8], now: Timestamp) -> &'static str {
        let signature = Signature::of_request(server, head, body, now);
        match signature.and_then(|signature| signature.unwrap().check(PublicKey::Ed25519(key().did()))) {
            Ok(_) => "ok",
            Err(AuthError { code, .. }) => code,
        }
    }

    #[test]
    fn the_ed25519_example_of_rfc_9421_verifies_with_its_key_alone() {
        let input = r#"sig-b26=("date" "@method" "@path" "@authority" "content-type" "content-length");created=1618884473;keyid="test-key-ed25519""#;
        let signature = "sig-b26=:wqcAqbmYJ2ji2glfAMaRy4gruYYnx2nEFN2HN6jrnDnQCK1u02Gb04v9EDgwUPiu4A0w6vuQv5lIp5WPpBKRCw==:";
        let value = |name: &str| {
            let value = match name {
                "date" => "Tue, 20 Apr 2021 02:07:55 GMT",
                "@method" => "POST",
                "@path" => "/foo",
                "@authority" => "example.com",
                "content-type" => "application/json",
                "content-length" => "18",
                _ => return None,
            };
            Some(value.to_owned())
        };
        let signature = Signature::read(input, signature, &[], at(0), value).unwrap();
        assert_eq!(signature.key_id, "test-key-ed25519");
        signature.check(PublicKey::Ed25519(key().did())).unwrap();
        let AuthError { code, .. } =
            signature.check(PublicKey::Ed25519(AgentKey::from_seed(&[1; 32]).did())).unwrap_err();
        assert_eq!(code, "invalid_signature");
    }

    #[test]
    fn a_digest_is_as_in_rfc_9530() {
        assert_eq!(digest(BODY), DIGEST);
        assert_eq!(digest(b""), "sha-256=:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=:");
    }

    #[test]
    fn a_changed_body_is_refused_with_or_without_a_new_digest() {
        let mut head = signed(COVERED, "");
        assert_eq!(verdict(SERVER, &head, BODY, at(0)), "ok");
        assert_eq!(verdict(SERVER, &head, b"{}", at(0)), "invalid_content_digest");
        assert_eq!(verdict(SERVER, &head, b"", at(0)), "invalid_content_digest");
        head = with_header(head, "content-digest", &digest(b"{}"));
        assert_eq!(verdict(SERVER, &head, b"{}", at(0)), "invalid_signature");
        head.headers.remove("content-digest");
        assert_eq!(verdict(SERVER, &head, BODY, at(0)), "invalid_content_digest");
    }

    #[test]
    fn a_signature_is_good_for_one_server_method_and_url() {
        let head = with_header(signed(COVERED, ""), "host", "shop.example");
        assert_eq!(verdict("https://other.example", &head, BODY, at(0)), "invalid_signature");
        let mut other_method = head.clone();
        other_method.method = axum::http::Method::PUT;
        assert_eq!(verdict(SERVER, &other_method, BODY, at(0)), "invalid_signature");
        let mut other_query = head;
        other_query.uri = "/anp/shop/rpc?a=2".parse().unwrap();
        assert_eq!(verdict(SERVER, &other_query, BODY, at(0)), "invalid_signature");
    }

    #[test]
    fn a_signature_lasts_five_minutes_or_until_it_expires_and_may_be_a_minute_early() {
        let head = signed(COVERED, "");
        let verdicts = [-61, -60, 300, 301].map(|seconds| verdict(SERVER, &head, BODY, at(seconds)));
        assert_eq!(verdicts, ["invalid_timestamp", "ok", "ok", "invalid_timestamp"]);
        let head = signed(COVERED, &format!(";expires={}", CREATED + 10));
        assert_eq!(
            [10, 11].map(|seconds| verdict(SERVER, &head, BODY, at(seconds))),
            ["ok", "invalid_timestamp"]
        );
    }

    #[test]
    fn a_signature_must_cover_the_request_once_and_be_ed25519() {
        let check = |head: Parts| verdict(SERVER, &head, BODY, at(0));
        for covered in [
            r#"("@method" "@target-uri")"#,
            r#"("@method" "content-digest")"#,
            r#"("@method" "@method" "@target-uri" "content-digest")"#,
            r#"("@method" "@target-uri" "content-digest" "absent")"#,
            "((((",
        ] {
            assert_eq!(check(signed(covered, "")), "invalid_request", "{covered}");
        }
        assert_eq!(check(with_header(signed(COVERED, ""), "signature", "other=:AA==:")), "invalid_request");
        assert_eq!(check(signed(COVERED, r#";alg="ed25519""#)), "ok");
        assert_eq!(check(signed(COVERED, r#";alg="hmac-sha256""#)), "invalid_verification_method");
    }

    #[tokio::test]
    async fn our_own_requests_verify_and_no_two_are_alike() {
        let offline = OfflineNode::start().await;
        let agent = offline.node.default_agent();
        agent.set_domain(Domain::new("ann.example".parse().unwrap())).await.unwrap();
        let signer = agent.request_signer().unwrap();
        let url = Url::parse("https://shop.example/anp/shop/rpc?a=1").unwrap();
        let sign_and_check = || {
            let head = post(sign(&signer, "POST", &url, Some(BODY), None));
            let signature = Signature::of_request(SERVER, &head, BODY, Timestamp::now()).unwrap().unwrap();
            assert_eq!(signature.key_id, signer.key_id());
            signature.check(PublicKey::Ed25519(agent.did())).unwrap()
        };
        assert_ne!(sign_and_check(), sign_and_check());
    }
}
