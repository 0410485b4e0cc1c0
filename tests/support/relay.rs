//! Stands between a client and a server, to slow the link or to cut it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Default)]
struct Link {
    bytes_per_second: Option<f64>,
    /// When the bytes so far will have crossed. All connections share the link.
    busy_until: Option<Instant>,
    /// How many more bytes the server may send before a connection is cut.
    allowance: Option<usize>,
    clients: Vec<std::sync::Weak<TcpStream>>,
}

pub struct Relay {
    pub port: u16,
    link: Arc<Mutex<Link>>,
}

impl Relay {
    pub fn to(host: &str, port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let relay = Self { port: listener.local_addr().expect("it is bound").port(), link: Arc::default() };
        let (host, link) = (host.to_owned(), Arc::clone(&relay.link));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect((host.as_str(), port)) else { continue };
                let (client, server) = (Arc::new(client), Arc::new(server));
                link.lock().clients.push(Arc::downgrade(&client));
                for (from, to, link) in
                    [(client.clone(), server.clone(), Arc::default()), (server, client, Arc::clone(&link))]
                {
                    std::thread::spawn(move || pump(&from, &to, &link));
                }
            }
        });
        relay
    }

    pub fn limit(&self, megabits_per_second: f64) {
        self.link.lock().bytes_per_second = Some(megabits_per_second * 1e6 / 8.0);
    }

    /// Cuts the connections that are open now.
    pub fn cut_all(&self) {
        self.link
            .lock()
            .clients
            .drain(..)
            .filter_map(|client| client.upgrade())
            .for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }

    pub fn cut_after(&self, bytes: Option<usize>) {
        self.link.lock().allowance = bytes;
    }
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, link: &Mutex<Link>) {
    /// What the link may have saved up, as a real one has a buffer.
    const BURST: Duration = Duration::from_millis(5);
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut link = link.lock();
        link.allowance = link.allowance.map(|bytes| bytes.saturating_sub(length));
        let start = link.busy_until.max(Instant::now().checked_sub(BURST));
        link.busy_until =
            link.bytes_per_second.zip(start).map(|(rate, start)| start + Duration::from_secs_f64(length as f64 / rate));
        let (is_cut, due) = (link.allowance == Some(0), link.busy_until);
        drop(link);
        std::thread::sleep(due.map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now())));
        if is_cut || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
