//! An HTTP server on the host's loopback, which remembers what it was asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets the request's target and this server's port. After CONNECT the server also
    /// plays the far end of the tunnel.
    pub fn start(answer: impl Fn(&str, u16) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut reader = BufReader::new(&client);
                while let Some(request) = read_request(&mut reader) {
                    seen.lock().unwrap().push(request.clone());
                    if request.starts_with("CONNECT") {
                        let _ = (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                        continue;
                    }
                    let body = answer(request.split(' ').nth(1).unwrap(), port);
                    let head = format!(
                        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                        body.len()
                    );
                    let _ = (&client).write_all(&[head.as_bytes(), &body].concat());
                    // Goes on reading, to notice a request that should not have been passed on.
                    let _ = client.shutdown(std::net::Shutdown::Write);
                }
            }
        });
        Self { port, requests }
    }

    pub fn hello() -> Self {
        Self::start(|_, _| b"hello\n".to_vec())
    }

    /// Each with its head and body.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn read_request(reader: &mut BufReader<&TcpStream>) -> Option<String> {
    let mut request = String::new();
    let mut read_through = |request: &mut String, end: &str| {
        while !request.ends_with(end) {
            reader.read_line(request).ok().filter(|&length| length > 0)?;
        }
        Some(())
    };
    read_through(&mut request, "\r\n\r\n")?;
    if request.contains("chunked") {
        read_through(&mut request, "\n0\r\n\r\n")?;
    }
    let length =
        request.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request).ok()?;
    Some(request)
}
