//! A server that records its requests, and either answers with raw bytes or passes them on.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

pub enum Reply {
    /// Sends the bytes, and closes the connection.
    Send(Vec<u8>),
    /// Sends the bytes, and waits for the client to disconnect.
    Stall(Vec<u8>),
    /// Passes the request on to the server at this address.
    Forward(String),
}

pub fn head(status: u16, headers: &str, length: usize) -> Vec<u8> {
    format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\n{headers}\r\n").into_bytes()
}

pub fn reply(status: u16, headers: &str, body: &[u8]) -> Reply {
    Reply::Send([&head(status, headers, body.len()), body].concat())
}

pub struct Server {
    pub address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets the request's line and headers.
    pub fn start(answer: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (answer, requests) = (Arc::new(answer), Arc::<Mutex<_>>::default());
        let recorded = requests.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (answer, recorded) = (answer.clone(), recorded.clone());
                std::thread::spawn(move || serve(&socket, &*answer, &recorded));
            }
        });
        Self { address, requests }
    }

    /// Returns the number of requests so far that contain all of `parts`.
    pub fn count(&self, parts: &[&str]) -> usize {
        let requests = self.requests.lock();
        requests.iter().filter(|request| parts.iter().all(|part| request.contains(part))).count()
    }
}

fn serve(
    mut socket: &TcpStream,
    answer: &impl Fn(&str) -> Reply,
    requests: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let (mut reader, mut request) = (BufReader::new(socket), String::new());
    // The puller tries TLS first.
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return socket.write_all(&head(400, "", 0));
    }
    while reader.read_line(&mut request)? > "\r\n".len() {}
    requests.lock().push(request.clone());
    match answer(&request) {
        Reply::Send(bytes) => socket.write_all(&bytes),
        Reply::Stall(bytes) => {
            socket.write_all(&bytes)?;
            io::copy(&mut reader, &mut io::sink()).map(drop)
        }
        Reply::Forward(address) => {
            let mut next = TcpStream::connect(address)?;
            write!(next, "{}\r\nconnection: close\r\n\r\n", request.trim_end())?;
            io::copy(&mut next, &mut socket).map(drop)
        }
    }
}
