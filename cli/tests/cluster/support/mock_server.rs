//! A mock HTTP server, which receives webhook alerts and notices, or serves a program for download.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub struct MockServer {
    pub url: String,
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl MockServer {
    /// Starts the server. `answer` maps each request's number, from 0, to a status and a body.
    pub fn start(answer: impl Fn(usize) -> (u16, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/secret-path", listener.local_addr().unwrap());
        let bodies = Arc::<Mutex<Vec<Value>>>::default();
        let received = bodies.clone();
        std::thread::spawn(move || {
            for (number, mut stream) in listener.incoming().flatten().enumerate() {
                let Some(body) = read_body(&stream) else { continue };
                let (status, text) = answer(number);
                let head = format!("HTTP/1.1 {status} \r\nContent-Length: {}", text.len());
                let _ = write!(stream, "{head}\r\n\r\n{text}");
                received.lock().unwrap().push(serde_json::from_slice(&body).unwrap_or_default());
            }
        });
        Self { url, bodies }
    }

    /// Returns the bodies of the requests that have been answered so far.
    pub fn bodies(&self) -> Vec<Value> {
        self.bodies.lock().unwrap().clone()
    }
}

fn read_body(stream: &TcpStream) -> Option<Vec<u8>> {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok().map(|()| body)
}
