//! The only ways through the wall around a sandbox's network: the proxy, forwarded ports and
//! published ports. The keeper opens their inner ends; the tool, which stays outside, serves them.

mod hosts;
mod http;
mod proxy;
mod upstream;

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use carina_schemas::run::{Denial, SandboxOptions};
use carina_schemas::{Context, Error, Result};

use crate::environment::Environment;
use crate::report::Reporter;
use crate::tree::channel::{Channel, Message};
use proxy::Proxy;

/// Stands for the proxy among the listeners, which are otherwise named by their forwarded port.
const PROXY: u16 = 0;
/// Connections served at once on each listener. More wait in its backlog.
const MAX_CONNECTIONS: usize = 256;
/// Their listeners must fit into one message.
const MAX_FORWARDS: usize = 200;

pub struct Network {
    proxy: Arc<Proxy>,
    pub forwarded_ports: Vec<u16>,
    pub forwarded_sockets: Vec<PathBuf>,
    /// The host's port, and the sandbox's.
    pub published: Vec<(u16, u16)>,
    host_listeners: Vec<(TcpListener, u16)>,
    allows_hosts: bool,
    /// A proxy that can only refuse is seldom asked, and gets its thread when it is.
    idle_proxy: Option<TcpListener>,
    private_loopback: bool,
    dialler: Option<Dialler>,
}

/// Has the keeper connect to its own loopback.
#[derive(Clone)]
pub struct Dialler(Arc<Mutex<Channel>>);

impl Dialler {
    fn dial(&self, port: u16) -> io::Result<TcpStream> {
        let answer = self.0.lock().ok().and_then(|keeper| {
            keeper.send(&Message::Dial(port), &[]);
            keeper.receive()?.1.pop()
        });
        Ok(answer.ok_or(io::ErrorKind::ConnectionRefused)?.into())
    }
}

impl Network {
    pub fn plan(options: &SandboxOptions, reporter: Reporter) -> Result<Self> {
        let (sockets, ports): (Vec<_>, Vec<_>) =
            options.forward.iter().partition(|given| given.contains('/'));
        if ports.len() > MAX_FORWARDS {
            return Err(Error::new(
                "usage",
                format!("at most {MAX_FORWARDS} ports can be forwarded"),
            ));
        }
        let pair = |given: &String| {
            let (host, inner) = given.split_once(':').unwrap_or((given, given));
            Ok((port(host)?, port(inner)?))
        };
        Ok(Self {
            proxy: Arc::new(Proxy::new(&options.allow_host, reporter)?),
            forwarded_ports: ports.into_iter().map(|given| port(given)).collect::<Result<_>>()?,
            forwarded_sockets: sockets.into_iter().map(Into::into).collect(),
            published: options.publish.iter().map(pair).collect::<Result<_>>()?,
            host_listeners: Vec::new(),
            allows_hosts: !options.allow_host.is_empty(),
            idle_proxy: None,
            private_loopback: false,
            dialler: None,
        })
    }

    /// Takes the host's ports, before anything starts. A sandbox that shares the host's loopback
    /// listens there itself.
    pub fn claim_ports(&mut self, private_loopback: bool) -> Result<()> {
        self.private_loopback = private_loopback;
        self.host_listeners.clear();
        for &(host, inner) in
            self.published.iter().filter(|(host, inner)| private_loopback || host != inner)
        {
            self.host_listeners
                .push((listen(host).context(format_args!("--publish {host}"))?, inner));
        }
        Ok(())
    }

    /// In the keeper: opens the proxy's listener, and points the command at it.
    pub fn open_proxy(&self, environment: &mut Environment) -> Result<(u16, TcpListener)> {
        let listener = listen(0).context("the proxy")?;
        self.proxy.advertise(listener.local_addr().context("the proxy")?, environment);
        Ok((PROXY, listener))
    }

    /// In the keeper, on a private loopback.
    pub fn open_forwards(&self, notes: &mut Vec<String>) -> Vec<(u16, TcpListener)> {
        // On a shared loopback another command may have the port, most likely for the same forward.
        let mut note =
            |port, cause: &io::Error| notes.push(format!("port {port} was not forwarded: {cause}"));
        let open =
            |&port: &u16| Some((port, listen(port).inspect_err(|cause| note(port, cause)).ok()?));
        self.forwarded_ports.iter().filter_map(open).collect()
    }

    /// Serves every listener on threads, which end with the process.
    pub fn serve(&mut self, inner: impl Iterator<Item = (u16, OwnedFd)>, dial: Channel) {
        for (port, listener) in inner {
            match port {
                PROXY => self.idle_proxy = Some(listener.into()),
                port => accept(listener.into(), move |client| {
                    relay(&client, &client, &connect_loopback(port)?)
                }),
            }
        }
        let dialler = self.dialler.insert(Dialler(Arc::new(Mutex::new(dial))));
        for (listener, port) in self.host_listeners.drain(..) {
            let dialler = dialler.clone();
            accept(listener, move |client| relay(&client, &client, &dialler.dial(port)?));
        }
        if self.allows_hosts {
            self.wake_proxy();
        }
    }

    /// Becomes readable when [`Self::wake_proxy`] is due.
    pub fn idle_proxy(&self) -> Option<BorrowedFd<'_>> {
        self.idle_proxy.as_ref().map(AsFd::as_fd)
    }

    pub fn wake_proxy(&mut self) {
        if let Some(listener) = self.idle_proxy.take() {
            let proxy = Arc::clone(&self.proxy);
            let inside = self.dialler.clone().filter(|_| self.private_loopback);
            accept(listener, move |client| proxy.serve(client, inside.as_ref()));
        }
    }

    /// The hosts that were refused. No decision is reported after this.
    pub fn close(&self) -> Vec<Denial> {
        self.proxy.close()
    }
}

/// In the keeper: answers one request for a connection. False once no more can come.
pub fn answer_dial(dialler: &Channel) -> bool {
    let Some((Message::Dial(port), _)) = dialler.receive() else { return false };
    let connection = connect_loopback(port).ok();
    dialler.send(&Message::Dialled, connection.as_ref().map(AsFd::as_fd).as_slice());
    true
}

fn port(text: &str) -> Result<u16> {
    text.parse().ok().filter(|&port| port > 0).ok_or_else(|| {
        Error::new("usage", format!("{text:?} is not a port"))
            .with_hint("give a number from 1 to 65535; a socket's path needs a slash")
    })
}

fn listen(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
}

/// A server that listens on "localhost" may have taken either address.
fn connect_loopback(port: u16) -> io::Result<TcpStream> {
    let connect =
        |ip: IpAddr| TcpStream::connect_timeout(&(ip, port).into(), Duration::from_secs(1));
    connect(Ipv4Addr::LOCALHOST.into()).or_else(|_| connect(Ipv6Addr::LOCALHOST.into()))
}

/// A connection that fails is simply closed, which is all that its client could be told.
fn accept(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
) {
    let serve = Arc::new(serve);
    let _ = thread::Builder::new().spawn(move || {
        loop {
            // Each connection's thread holds one count.
            let has_room = Arc::strong_count(&serve) <= MAX_CONNECTIONS;
            let Some(Ok((client, _))) = has_room.then(|| listener.accept()) else {
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            let serve = Arc::clone(&serve);
            let _ = thread::Builder::new().spawn(move || serve(client));
        }
    });
}

/// Copies both ways until both are done. `from_client` may hold bytes that were read ahead.
fn relay(from_client: impl Read + Send, client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    fn pass(mut from: impl Read, origin: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        // After a failure the other direction must not wait for bytes that will never come.
        let how = io::copy(&mut from, &mut to).map_or(Shutdown::Both, |_| Shutdown::Write);
        let _ = to.shutdown(how);
        let _ = origin.shutdown(Shutdown::Read);
    }
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pass(from_client, client, server))?;
        pass(server, server, client);
        Ok(())
    })
}
