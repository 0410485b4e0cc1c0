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
    /// The time that bytes take to cross, either way.
    delay: Duration,
    /// How often a server has begun to answer, and whether one was the last to send.
    answers: usize,
    has_answered: bool,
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
                for (from, to, is_answer) in [(client.clone(), server.clone(), false), (server, client, true)] {
                    let link = Arc::clone(&link);
                    std::thread::spawn(move || pump(&from, &to, &link, is_answer));
                }
            }
        });
        relay
    }

    pub fn limit(&self, megabits_per_second: f64) {
        self.link.lock().bytes_per_second = Some(megabits_per_second * 1e6 / 8.0);
    }

    pub fn delay(&self, each_way: Duration) {
        self.link.lock().delay = each_way;
    }

    /// Those since it was last asked, if there is one connection.
    pub fn round_trips(&self) -> usize {
        std::mem::take(&mut self.link.lock().answers)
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

impl Link {
    /// When these bytes arrive, unless they are cut.
    fn carry(&mut self, length: usize, is_answer: bool) -> Option<Instant> {
        /// What the link may have saved up, as a real one has a buffer.
        const BURST: Duration = Duration::from_millis(5);
        self.answers += usize::from(is_answer && !self.has_answered);
        self.has_answered = is_answer;
        if !is_answer {
            return Some(Instant::now() + self.delay);
        }
        self.allowance = self.allowance.map(|bytes| bytes.saturating_sub(length));
        let start = self.busy_until.max(Instant::now().checked_sub(BURST));
        self.busy_until =
            self.bytes_per_second.zip(start).map(|(rate, start)| start + Duration::from_secs_f64(length as f64 / rate));
        (self.allowance != Some(0)).then(|| self.busy_until.unwrap_or_else(Instant::now) + self.delay)
    }
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, link: &Mutex<Link>, is_answer: bool) {
    let _ = to.set_nodelay(true);
    let ((sender, crossing), mut buffer) = (std::sync::mpsc::sync_channel::<(Instant, Vec<u8>)>(8), vec![0; 64 << 10]);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for (due, bytes) in crossing {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                if to.write_all(&bytes).is_err() {
                    break;
                }
            }
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
        });
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let due = link.lock().carry(length, is_answer);
            if due.is_none_or(|due| sender.send((due, buffer[..length].to_vec())).is_err()) {
                break;
            }
        }
        drop(sender);
    });
}
