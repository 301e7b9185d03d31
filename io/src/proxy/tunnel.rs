//! Asking a proxy for a tunnel.

use std::io;

use keryx_messaging::Error;
use reqwest::{Method, StatusCode, header::AUTHORIZATION};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use super::Server;
use crate::{http, socket::PromptSocket};

/// A refusal may have many headers, and the start of a page.
const LONGEST_ANSWER: usize = 32 * 1024;
/// As in hyper.
const MOST_HEADERS: usize = 100;

/// A connection through a proxy.
pub trait Tunnel: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Tunnel for T {}

/// Why a proxy opened no tunnel.
#[derive(Debug)]
pub enum Refusal {
    /// It gave no answer in HTTP.
    Unreachable(Error),
    /// It wants credentials, or other ones.
    Credentials,
    /// It does not allow the host, or cannot reach it.
    Host(StatusCode),
}

impl Server {
    /// A connection to `HOST:PORT`, by `CONNECT`. The caller bounds the time.
    pub async fn tunnel(&self, authority: &str) -> Result<Box<dyn Tunnel>, Refusal> {
        let client = self.client(false).build()?;
        if self.url().scheme() == "https" {
            // With `https` for the host too, reqwest would open a tunnel of its own for this request.
            let response = client.request(Method::CONNECT, format!("http://{authority}")).send().await?;
            check(response.status())?;
            return Ok(Box::new(response.upgrade().await?));
        }
        // reqwest hides the socket, which must be a prompt one. It is left to make a header of the URL's credentials.
        let request = client.get(self.url().clone()).build()?;
        let mut head = format!(
            "CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\nUser-Agent: {}\r\n",
            http::USER_AGENT
        );
        if let Some(Ok(credentials)) = request.headers().get(AUTHORIZATION).map(|value| value.to_str()) {
            head += &format!("Proxy-Authorization: {credentials}\r\n");
        }
        head += "\r\n";

        let host = self.url().host_str().unwrap_or_default();
        let port = self.url().port_or_known_default().unwrap_or_default();
        let mut socket = PromptSocket::new(TcpStream::connect(format!("{host}:{port}")).await?)?;
        socket.write_all(head.as_bytes()).await?;
        let mut answer = Vec::new();
        while answer.len() < LONGEST_ANSWER && socket.read_buf(&mut answer).await? > 0 {
            if let Some(status) = connect_status(&answer)? {
                check(status)?;
                return Ok(Box::new(socket));
            }
        }
        Err(no_http().into())
    }
}

/// The status in a proxy's answer to `CONNECT`, once its head is whole. The client speaks first in a tunnel.
pub fn connect_status(answer: &[u8]) -> io::Result<Option<StatusCode>> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = response.parse(answer).map_err(|_| no_http())? else {
        return Ok(None);
    };
    match response.code.map(StatusCode::from_u16) {
        Some(Ok(status)) if length == answer.len() || !status.is_success() => Ok(Some(status)),
        _ => Err(no_http()),
    }
}

fn check(status: StatusCode) -> Result<(), Refusal> {
    match status {
        status if status.is_success() => Ok(()),
        // tinyproxy answers a wrong password with 401.
        StatusCode::PROXY_AUTHENTICATION_REQUIRED | StatusCode::UNAUTHORIZED => Err(Refusal::Credentials),
        status => Err(Refusal::Host(status)),
    }
}

fn no_http() -> io::Error {
    io::Error::other("it does not answer as an HTTP proxy")
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(http::cannot_reach(&error.to_string()))
    }
}

impl From<reqwest::Error> for Refusal {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(http::failure(error))
    }
}
