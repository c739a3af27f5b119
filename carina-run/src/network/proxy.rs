//! The HTTP proxy: decides, reports the decision, and connects to the very address that it judged.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use carina_schemas::run::{Denial, DenialKind, NetworkDecision, Record};
use carina_schemas::text::to_base64;
use carina_schemas::{Context, Result};
use carina_workspace::names;
use rustix::rand::{GetRandomFlags, getrandom};

use super::hosts::{Host, HostList};
use super::http::{self, Plain, Request};
use super::upstream::Upstream;
use super::{Dialler, relay};
use crate::environment::Environment;
use crate::report::Reporter;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// The result names this many refused hosts. The records name them all.
const MAX_DENIALS: usize = 20;
const LOOPBACK: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

pub struct Proxy {
    allowed: HostList,
    /// Keeps out the other commands on a shared loopback.
    credentials: String,
    reporter: Reporter,
    /// None once closed.
    denials: Mutex<Option<Vec<Denial>>>,
}

struct Refusal {
    reason: String,
    /// The pattern that would lift it.
    remedy: String,
}

impl Proxy {
    pub fn new(allowed: &[String], reporter: Reporter) -> Result<Self> {
        let mut token = [0; 16];
        getrandom(&mut token, GetRandomFlags::empty()).context("getrandom")?;
        Ok(Self {
            allowed: HostList::new(allowed)?,
            credentials: format!("carina:{}", hex::encode(token)),
            reporter,
            denials: Mutex::new(Some(Vec::new())),
        })
    }

    pub fn advertise(&self, address: SocketAddr, environment: &mut Environment) {
        let url = format!("http://{}@{address}", self.credentials);
        for name in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
            environment.set(name, &url);
        }
        // The sandbox's own servers are reached directly, unless the name was granted for the host's.
        let is_own = |name: &&str| Host::parse(name).is_some_and(|host| !self.allowed.names(&host));
        let own: Vec<_> = LOOPBACK.into_iter().filter(is_own).collect();
        for name in ["no_proxy", "NO_PROXY"] {
            environment.set(name, own.join(","));
        }
    }

    pub fn close(&self) -> Vec<Denial> {
        self.denials.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default()
    }

    /// `inside` leads to the sandbox's loopback, if that is private.
    pub fn serve(&self, client: TcpStream, inside: Option<&Dialler>) -> io::Result<()> {
        let mut reader = BufReader::new(&client);
        client.set_read_timeout(Some(HEAD_TIMEOUT))?;
        let head = http::read_head(&mut reader)?;
        client.set_read_timeout(None)?;
        let Some(request) = Request::parse(&head) else {
            return http::respond(&client, "400 Bad Request", "expected CONNECT or an http:// URL");
        };
        if request.authorization
            != format!("Basic {}", to_base64(self.credentials.as_bytes())).as_bytes()
        {
            let status =
                "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"carina\"";
            return http::respond(
                &client,
                status,
                "use the credentials in this command's HTTP_PROXY",
            );
        }

        let Request { host, port, plain, .. } = &request;
        let verdict = self.judge(host, *port);
        // Granting one port of the host's loopback sends the sandbox's own ports here too.
        let is_own = verdict.is_err() && is_loopback(host);
        let own = inside.filter(|_| is_own).and_then(|inside| inside.dial(*port).ok());
        if own.is_none() {
            self.report(host, *port, verdict.as_ref().err());
        }
        let server = match (own, verdict) {
            (Some(server), _) => begin(&request, server, None),
            (None, Ok(addresses)) => open(&request, addresses),
            (None, Err(Refusal { reason, remedy })) => {
                let message =
                    format!("{host} is blocked: {reason} (allow it with --allow-host {remedy})");
                return http::respond(&client, "403 Forbidden", &message);
            }
        };
        match (server, plain) {
            (Err(cause), _) => {
                http::respond(&client, "502 Bad Gateway", &format!("{host}: {cause}"))
            }
            (Ok(server), Some(plain)) => exchange(plain, reader, &client, &server),
            (Ok(server), None) => {
                (&client).write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
                relay(reader, &client, &server)
            }
        }
    }

    /// The addresses at which `host` may be reached; none if it does not resolve here.
    fn judge(&self, host: &Host, port: u16) -> Result<Vec<SocketAddr>, Refusal> {
        // Before any look-up, which would itself carry the name out.
        if !self.allowed.matches(host, port) {
            return Err(Refusal {
                reason: "it is not an allowed host".into(),
                remedy: if is_loopback(host) { host.with_port(port) } else { host.to_string() },
            });
        }
        let resolved = names::resolve(&host.to_string(), port).into_iter().flatten();
        let (admitted, private): (Vec<_>, Vec<_>) =
            resolved.partition(|address| self.allowed.admits(host, address.ip(), port));
        match private.first() {
            Some(address) if admitted.is_empty() => Err(Refusal {
                reason: format!("its address {} is private", address.ip()),
                remedy: address.to_string(),
            }),
            _ => Ok(admitted),
        }
    }

    fn report(&self, host: &Host, port: u16, refusal: Option<&Refusal>) {
        let mut denials = self.denials.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(denials) = denials.as_mut() else { return };
        let hint = refusal.map(|refusal| format!("allow it with --allow-host {}", refusal.remedy));
        let denial = |hint| Denial { kind: DenialKind::Host, subject: host.with_port(port), hint };
        let is_new = |denial: &Denial| denials.len() < MAX_DENIALS && !denials.contains(denial);
        denials.extend(hint.clone().map(denial).filter(is_new));
        self.reporter.event(&Record::Network(NetworkDecision {
            host: host.to_string(),
            port,
            allowed: refusal.is_none(),
            reason: refusal.map_or("it is an allowed host", |refusal| &refusal.reason).into(),
            hint,
        }));
    }
}

fn is_loopback(host: &Host) -> bool {
    LOOPBACK.iter().any(|name| Host::parse(name).as_ref() == Some(host))
}

fn open(request: &Request, addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let Request { host, port, plain, .. } = request;
    // Another machine's loopback is not the one that was granted.
    let is_local = addresses.iter().any(|address| address.ip().is_loopback());
    let upstream = if is_local { None } else { Upstream::for_host(host, *port, plain.is_none())? };
    let server = match (&upstream, plain) {
        (Some(upstream), None) => upstream.tunnel(&host.with_port(*port))?,
        (Some(upstream), Some(_)) => upstream.connect()?,
        (None, _) => connect(addresses)?,
    };
    begin(request, server, upstream.as_ref())
}

/// Sends the head of a plain request.
fn begin(
    request: &Request,
    mut server: TcpStream,
    upstream: Option<&Upstream>,
) -> io::Result<TcpStream> {
    if let Some(plain) = &request.plain {
        server.write_all(&plain.head(upstream.map(|upstream| &*upstream.headers)))?;
    }
    Ok(server)
}

pub fn connect(addresses: impl IntoIterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let unresolved = Err(io::Error::other("the name does not resolve"));
    addresses.into_iter().fold(unresolved, |connection, address| {
        connection.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT))
    })
}

/// One request to a connection, since the next could be for another host.
fn exchange(
    request: &Plain,
    mut from_client: BufReader<&TcpStream>,
    mut client: &TcpStream,
    server: &TcpStream,
) -> io::Result<()> {
    thread::scope(|scope| {
        // A server may answer before it has the body, as with 100 Continue.
        thread::Builder::new().spawn_scoped(scope, || {
            if request.copy_body(&mut from_client, &mut { server }).is_err() {
                let _ = server.shutdown(Shutdown::Write);
            }
        })?;
        let copied = io::copy(&mut { server }, &mut client);
        client.shutdown(Shutdown::Both).and(copied.map(drop))
    })
}
