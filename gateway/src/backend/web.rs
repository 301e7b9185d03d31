//! Making requests of a server that an agent stands for.

use std::{error::Error as _, time::Duration};

use keryx_io::{fetch::Fetcher, proxy::Proxy};
use keryx_node::{Code, Context, Did, Result, Trace};
use percent_encoding::percent_decode_str;
use reqwest::{
    Client, Method, Request, RequestBuilder, Response, Url,
    header::{HeaderMap, HeaderName, HeaderValue, LOCATION},
};
use tokio::sync::OnceCell;

use super::Backend;
use crate::http::TRACEPARENT;

/// Ends a circle of them.
const MOST_REDIRECTS: usize = 3;

/// Whom a request to a server is made for.
#[derive(Clone, Copy)]
pub(crate) struct CallerInfo {
    pub(crate) did: Did,
    pub(crate) trace: Option<Trace>,
}

impl From<&Context> for CallerInfo {
    fn from(context: &Context) -> Self {
        Self { did: context.caller(), trace: context.trace() }
    }
}

/// How far a server is trusted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Trust {
    /// It is the one that the operator's headers are for.
    WithHeaders,
    /// The operator has named it, so its address may be private.
    WithoutHeaders,
    /// A document from elsewhere has named it, so it must be a public host with TLS.
    IfPublic,
}

/// A server that is reached over HTTP.
pub(crate) struct Web {
    pub(crate) url: Url,
    pub(crate) timeout: Duration,
    headers: HeaderMap,
    pub(crate) proxy: Proxy,
    /// An A2A card may name another host, which may be on the other side of the proxy.
    direct: OnceCell<Client>,
    proxied: OnceCell<Client>,
    /// Makes the requests in place of those, if the server must be public.
    public: Option<Fetcher>,
    keeps_to_path: bool,
}

impl Web {
    pub(crate) fn new(backend: &Backend) -> Result<Self> {
        Self::at(backend, keryx_io::http::parse_url("the server's URL", &backend.source)?, Trust::WithHeaders)
    }

    /// A server at another URL than the back end's source.
    pub(crate) fn at(backend: &Backend, url: Url, trust: Trust) -> Result<Self> {
        let header = |(name, value): (&String, &String)| {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.ok_or_else(|| {
                Code::InvalidInput
                    .because(format_args!("the header {name:?} has a character that HTTP does not allow"))
            })?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        Ok(Self {
            url,
            timeout: backend.timeout(),
            headers: match trust {
                Trust::WithHeaders => backend.headers.iter().map(header).collect::<Result<_>>()?,
                _ => HeaderMap::new(),
            },
            proxy: backend.proxy.clone(),
            direct: OnceCell::new(),
            proxied: OnceCell::new(),
            public: (trust == Trust::IfPublic).then(|| Fetcher::new(&[], &backend.proxy)),
            keeps_to_path: false,
        })
    }

    /// For a server of which callers may use only some paths: a redirect can then change only a trailing slash.
    pub(crate) fn keeping_to_path(self) -> Self {
        Self { keeps_to_path: true, ..self }
    }

    /// The operator's. A request that has one of these names overrides it.
    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    pub(crate) fn has_secrets(&self) -> bool {
        !self.headers.is_empty()
    }

    /// It adds the operator's headers to every request.
    async fn client(&self, url: &Url) -> Result<&Client> {
        let make = async || {
            let builder = self.proxy.client(url)?.default_headers(self.headers.clone());
            builder.build().map_err(|error| Code::Internal.because(error))
        };
        let client = if self.proxy.route(url)?.is_some() { &self.proxied } else { &self.direct };
        client.get_or_try_init(make).await
    }

    /// Returns once the response has begun.
    pub(crate) async fn send(
        &self,
        method: Method,
        url: Url,
        caller: Option<CallerInfo>,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let request = match &self.public {
            Some(fetcher) => fetcher.request(method, &url).await.map_err(|error| match error.code() {
                Code::Refused => not_public(),
                _ => Code::Overloaded.because(error.message()),
            })?,
            None => self.client(&url).await?.request(method, url),
        };
        let request =
            with_context(request, caller.map(|caller| caller.did), caller.and_then(|caller| caller.trace));
        let (client, request) = fill(request).build_split();
        let request = request.map_err(keryx_io::http::failure)?;
        self.in_time(follow(&client, request, self.keeps_to_path)).await?.map_err(|error| {
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            if causes.any(|cause| cause.is::<keryx_node::Error>()) {
                not_public()
            } else {
                keryx_io::http::failure(error)
            }
        })
    }

    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::time::timeout(self.timeout, work).await.map_err(|_| late(self.timeout))
    }
}

/// Follows the redirects that repeat a request at the same server, such as that to a path's trailing slash.
/// Any other could take the operator's headers elsewhere.
async fn follow(client: &Client, mut request: Request, keeps_to_path: bool) -> reqwest::Result<Response> {
    for _ in 0..MOST_REDIRECTS {
        let Some(mut again) = request.try_clone() else { break };
        let response = client.execute(request).await?;
        let repeats = matches!(response.status().as_u16(), 307 | 308)
            || (again.method() == Method::GET && response.status().is_redirection());
        let location =
            response.headers().get(LOCATION).and_then(|to| again.url().join(to.to_str().ok()?).ok());
        match location.filter(|to| !keeps_to_path || is_same_resource(to, again.url())) {
            Some(to) if repeats && to.origin() == again.url().origin() => *again.url_mut() = to,
            _ => return Ok(response),
        }
        request = again;
    }
    client.execute(request).await
}

/// Whether two URLs have one query and one path, but for a trailing slash and for how they are escaped.
fn is_same_resource(one: &Url, other: &Url) -> bool {
    let segments = |url: &Url| -> Vec<Vec<u8>> {
        let path = url.path().strip_suffix('/').unwrap_or(url.path());
        path.split('/').map(|segment| percent_decode_str(segment).collect()).collect()
    };
    segments(one) == segments(other) && one.query_pairs().eq(other.query_pairs())
}

fn not_public() -> keryx_node::Error {
    Code::Refused
        .because("the operator has not named it, and it is not a public host that can be found, with https")
}

pub(crate) fn late(timeout: Duration) -> keryx_node::Error {
    Code::Timeout.because(format_args!("it did not answer within {timeout:?} (its backend_timeout)"))
}

/// Tells a server whom a request is made for, and its trace.
pub(crate) fn with_context(
    mut request: RequestBuilder,
    caller: Option<Did>,
    trace: Option<Trace>,
) -> RequestBuilder {
    if let Some(caller) = caller {
        request = request.header("keryx-caller", caller.to_string());
    }
    if let Some(trace) = trace {
        request = request.header(TRACEPARENT, trace.to_string());
    }
    request
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trailing_slash_or_an_escape_leaves_a_resource_the_same() {
        let asked = Url::parse("https://a.example/a%40b%2Fc?n=1").unwrap();
        for (location, expected) in [
            ("/a%40b%2Fc/?n=1", true),
            ("/a@b%2Fc?n=1", true),
            ("/a@b/c?n=1", false),
            ("/a%40b%2Fc?n=2", false),
            ("/admin/keys?n=1", false),
        ] {
            assert_eq!(is_same_resource(&asked.join(location).unwrap(), &asked), expected, "{location}");
        }
    }
}
