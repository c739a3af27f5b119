//! The proxy that the host itself must go through. Its credentials never enter the sandbox.

use std::env;
use std::io::{self, BufReader, Write};
use std::net::TcpStream;

use carina_schemas::text::to_base64;
use percent_encoding::percent_decode_str;

use super::hosts::{Host, HostList, split_port};
use super::{http, proxy};

pub struct Upstream {
    host: String,
    port: u16,
    /// Lines to add to each request.
    pub headers: String,
}

impl Upstream {
    /// The one that this process's variables name for `host`, if any.
    pub fn for_host(host: &Host, port: u16, tunnel: bool) -> io::Result<Option<Self>> {
        let own = if tunnel { "https_proxy" } else { "http_proxy" };
        let exempt = HostList::from_no_proxy(&variable("no_proxy").unwrap_or_default());
        let url = variable(own).or_else(|| variable("all_proxy"));
        let unusable =
            || io::Error::other(format!("the host's {own} or all_proxy is not an http:// URL"));
        let url = url.filter(|_| !exempt.matches(host, port));
        url.map(|url| Self::parse(&url).ok_or_else(unusable)).transpose()
    }

    fn parse(url: &str) -> Option<Self> {
        let authority = match url.split_once("://") {
            Some((scheme, rest)) => scheme.eq_ignore_ascii_case("http").then_some(rest)?,
            None => url,
        };
        let (userinfo, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = split_port(address.trim_end_matches('/'))?;
        let credentials = to_base64(&percent_decode_str(userinfo).collect::<Vec<_>>());
        let headers = match userinfo {
            "" => String::new(),
            _ => format!("Proxy-Authorization: Basic {credentials}\r\n"),
        };
        Some(Self { host: host.into(), port: port.unwrap_or(80), headers })
    }

    pub fn connect(&self) -> io::Result<TcpStream> {
        proxy::connect(carina_workspace::names::resolve(&self.host, self.port)?)
    }

    pub fn tunnel(&self, target: &str) -> io::Result<TcpStream> {
        let mut stream = self.connect()?;
        let request =
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", self.headers);
        stream.write_all(request.as_bytes())?;
        // Byte by byte, since what follows the head belongs to the client.
        match http::status(&http::read_head(&mut BufReader::with_capacity(1, &stream))?) {
            Some(200..300) => Ok(stream),
            Some(code) => Err(io::Error::other(format!("the upstream proxy answered {code}"))),
            None => Err(io::Error::other("the upstream proxy does not speak HTTP")),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    [name, &name.to_ascii_uppercase()]
        .iter()
        .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}
