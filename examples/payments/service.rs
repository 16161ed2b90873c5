//! A payment service in a process of its own. It knows nothing of generations, and charges once for
//! each idempotency key. A connection carries one line of request, and then the answer.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::thread;

use super::Result;

/// Tells a process to be the service, and where to listen.
pub(crate) const SOCKET_VARIABLE: &str = "PAYMENTS_SOCKET";
const READY: &str = "listening";

pub(super) fn serve(socket: &Path) -> Result<()> {
    let listener = UnixListener::bind(socket)?;
    // Standard input closes when the parent ends, however it ends.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0)
    });
    println!("{READY}");

    let mut payments: Vec<[String; 3]> = Vec::new();
    for connection in listener.incoming() {
        let (mut connection, mut request) = (connection?, String::new());
        BufReader::new(&connection).read_line(&mut request)?;
        let answer = match request.split_whitespace().collect::<Vec<_>>()[..] {
            ["charge", key, cents] => match payments.iter().find(|[_, used, _]| used == key) {
                Some([id, ..]) => id.clone(),
                None => {
                    let id = format!("payment-{}", payments.len() + 1);
                    payments.push([id.clone(), key.into(), cents.into()]);
                    id
                }
            },
            ["statement"] => payments.iter().map(|payment| payment.join(" ") + "\n").collect(),
            _ => continue,
        };
        // A caller that has died has paid all the same.
        let _ = connection.write_all(answer.as_bytes());
    }
    Ok(())
}

/// The running process, which ends when this is dropped.
pub(crate) struct Service {
    process: Child,
    socket: PathBuf,
}

impl Service {
    pub(crate) fn start(mut program: Command, socket: &Path) -> Result<Self> {
        program.env(SOCKET_VARIABLE, socket).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut service = Self { process: program.spawn()?, socket: socket.into() };
        let output = BufReader::new(service.process.stdout.as_mut().ok_or("no pipe")?);
        let ready = output.lines().map_while(io::Result::ok).any(|line| line.ends_with(READY));
        if ready { Ok(service) } else { Err("the payment service did not start".into()) }
    }

    pub(crate) fn client(&self) -> Client {
        Client(self.socket.clone())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.process.wait();
    }
}

/// Calls the service on this socket.
pub(crate) struct Client(pub(crate) PathBuf);

impl Client {
    /// The id of the payment with this key, made now or earlier.
    pub(crate) fn charge(&self, key: &str, cents: &str) -> io::Result<String> {
        let id = self.call(&format!("charge {key} {cents}"))?;
        if id.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(id) }
    }

    /// Every payment made, as `id key cents`.
    pub(crate) fn statement(&self) -> io::Result<Vec<String>> {
        Ok(self.call("statement")?.lines().map(String::from).collect())
    }

    fn call(&self, request: &str) -> io::Result<String> {
        let mut connection = UnixStream::connect(&self.0)?;
        writeln!(connection, "{request}")?;
        io::read_to_string(connection)
    }
}
