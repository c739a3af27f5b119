//! As much of HTTP/1.1 as a proxy needs.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use super::hosts::{Host, split_port};

const MAX_HEAD: u64 = 64 << 10;
const MAX_HEADERS: usize = 128;
/// These concern one hop, or are written anew.
const DROPPED: &[&str] =
    &["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization", "upgrade"];

pub struct Request {
    pub host: Host,
    pub port: u16,
    pub authorization: Vec<u8>,
    /// None for CONNECT.
    pub plain: Option<Plain>,
}

/// A request for an `http://` URL.
pub struct Plain {
    method: String,
    authority: String,
    path: String,
    version: u8,
    headers: Vec<u8>,
    /// None if it is chunked.
    length: Option<u64>,
}

/// Reads up to and including the empty line.
pub fn read_head(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut from = from.take(MAX_HEAD);
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if from.read_until(b'\n', &mut head)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

impl Request {
    pub fn parse(head: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(head).ok().filter(httparse::Status::is_complete)?;
        let values = |name: &str| {
            let named =
                request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
            named.map(|header| header.value).collect::<Vec<_>>()
        };
        let (method, target) = (request.method?, request.path?);
        let (authority, plain) = if method == "CONNECT" {
            (target, None)
        } else {
            let url = target.strip_prefix("http://")?;
            let (authority, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
            // A body whose end is in doubt could hide a second request, for another host.
            let length = match (&values("content-length")[..], &values("transfer-encoding")[..]) {
                ([], []) => Some(0),
                ([length], []) if length.iter().all(u8::is_ascii_digit) => {
                    Some(str::from_utf8(length).ok()?.parse().ok()?)
                }
                ([], [coding])
                    if coding.eq_ignore_ascii_case(b"chunked") && request.version? == 1 =>
                {
                    None
                }
                _ => return None,
            };
            let is_kept =
                |name: &str| !DROPPED.iter().any(|dropped| dropped.eq_ignore_ascii_case(name));
            let kept = request.headers.iter().filter(|header| is_kept(header.name));
            let plain = Plain {
                method: method.into(),
                authority: authority.into(),
                path: format!("/{}", path.strip_prefix('/').unwrap_or(path)),
                version: request.version?,
                headers: kept
                    .flat_map(|h| [h.name.as_bytes(), b": ", h.value, b"\r\n"].concat())
                    .collect(),
                length,
            };
            (authority, Some(plain))
        };
        let (host, port) = split_port(authority)?;
        Some(Self {
            host: Host::parse(host)?,
            port: port.or(plain.as_ref().map(|_| 80))?,
            authorization: values("proxy-authorization").concat(),
            plain,
        })
    }
}

impl Plain {
    /// The head to send to the server or, given its own header lines, to another proxy.
    pub fn head(&self, upstream_headers: Option<&str>) -> Vec<u8> {
        let Self { method, authority, path, version, .. } = self;
        let origin = upstream_headers.map(|_| format!("http://{authority}")).unwrap_or_default();
        let extra = upstream_headers.unwrap_or_default();
        let start = format!(
            "{method} {origin}{path} HTTP/1.{version}\r\nHost: {authority}\r\nConnection: close\r\n{extra}"
        );
        [start.as_bytes(), &self.headers, b"\r\n"].concat()
    }

    /// Copies this request's body, and not a byte more. Trailers are dropped.
    pub fn copy_body(&self, from: &mut impl BufRead, to: &mut impl Write) -> io::Result<()> {
        if let Some(length) = self.length {
            return copy_exactly(length, from, to);
        }
        loop {
            let Ok(httparse::Status::Complete((_, size))) =
                httparse::parse_chunk_size(&read_line(from)?)
            else {
                return Err(ErrorKind::InvalidData.into());
            };
            to.write_all(format!("{size:x}\r\n").as_bytes())?;
            copy_exactly(size, from, to)?;
            while read_line(from)?.len() > 2 {}
            to.write_all(b"\r\n")?;
            if size == 0 {
                return Ok(());
            }
        }
    }
}

fn read_line(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    from.take(MAX_HEAD).read_until(b'\n', &mut line)?;
    Ok(line)
}

fn copy_exactly(length: u64, from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let copied = io::copy(&mut from.take(length), to)?;
    if copied == length { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

/// An answer of the proxy's own. `status` may be followed by header lines.
pub fn respond(mut client: impl Write, status: &str, message: &str) -> io::Result<()> {
    let body = format!("carina sandbox: {message}\n");
    let headers = "Content-Type: text/plain; charset=utf-8\r\nConnection: close";
    let length = body.len();
    client.write_all(
        format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}")
            .as_bytes(),
    )
}

/// The status code in a response's head.
pub fn status(head: &[u8]) -> Option<u16> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(head).ok()?;
    response.code
}
