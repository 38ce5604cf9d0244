//! A connection between two processes that have the same build and the same secret.
//!
//! Each says its version, and then they shake hands by the Noise protocol, with the secret as its pre-shared key.
//! So the secret is never sent, and every frame is encrypted and authenticated. A frame is a length, and then
//! bytes that end in a mark.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aws_lc_rs::pbkdf2;
use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::{HandshakeState, StatelessTransportState};
use tidewell_types::{Code, Error, Result};

/// Each end sends a heartbeat at this interval, and gives up on the other after [`READ_TIMEOUT`].
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const VARIABLE: &str = "TIDEWELL_CLUSTER_SECRET";
/// Every release must open a connection with this and its version, so that any two can detect a
/// mismatch.
const GREETING: &[u8] = b"tidewell ";
const NOISE: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const HANDSHAKE_BYTES: usize = 128;
const FRAME_BYTES: usize = u16::MAX as usize;
/// A frame's payload: its size without the 16-byte authentication tag and the mark.
const DATA_BYTES: usize = FRAME_BYTES - 17;

/// A frame's last byte, its mark, says whether more of the message follows. The mesh uses other
/// values.
const MORE: u8 = 0;
pub(super) const LAST: u8 = 1;

/// What two processes must both have to work together.
#[derive(Clone, Copy)]
pub struct Credentials {
    key: [u8; 32],
    build: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum WireError {
    #[error("{}", describe(.0))]
    Io(#[from] io::Error),
    #[error("it is no Tidewell worker or server")]
    NotTidewell,
    #[error("it has version {theirs}, and this process has {ours}")]
    Version { theirs: String, ours: String },
    #[error("it has another {VARIABLE}")]
    Secret,
}

pub(super) struct Wire {
    pub inbound: Inbound,
    pub outbound: Outbound,
    pub socket: Socket,
}

/// Dropping it fails whatever waits on the connection.
pub(super) struct Socket(TcpStream);

pub(super) struct Inbound(BufReader<TcpStream>, Cipher);

pub(super) struct Outbound(TcpStream, Cipher);

/// The encryption state of one direction of a connection.
struct Cipher {
    keys: Arc<StatelessTransportState>,
    nonce: u64,
    plain: Vec<u8>,
    sealed: Vec<u8>,
}

impl Credentials {
    /// Takes the secret from the environment. `build` identifies this program.
    pub fn from_environment(build: &'static str) -> Result<Self> {
        static KEY: LazyLock<Option<[u8; 32]>> = LazyLock::new(|| {
            std::env::var_os(VARIABLE)
                .filter(|secret| !secret.is_empty())
                .map(|secret| Credentials::derive_key(secret.as_encoded_bytes()))
        });
        KEY.map(|key| Self { key, build }).ok_or_else(|| {
            let hint = "give the server and every worker the same one, such as from `openssl rand -hex 32`";
            Error::new(Code::Unavailable, format!("{VARIABLE} is not set")).with_hint(hint.to_owned())
        })
    }

    /// Key derivation is slow on purpose, since a recorded handshake allows guessing the secret
    /// offline.
    fn derive_key(text: &[u8]) -> [u8; 32] {
        const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("it is not zero");
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, VARIABLE.as_bytes(), text, &mut key);
        key
    }

    fn handshake(&self, is_first: bool) -> io::Result<HandshakeState> {
        let build = || {
            let builder = snow::Builder::new(NOISE.parse()?)
                .psk(0, &self.key)?
                .prologue(self.build.as_bytes())?;
            if is_first { builder.build_initiator() } else { builder.build_responder() }
        };
        build().map_err(io::Error::other)
    }
}

fn describe(cause: &io::Error) -> String {
    use io::ErrorKind::*;
    match cause.kind() {
        UnexpectedEof | ConnectionReset | BrokenPipe => "it closed the connection".to_owned(),
        WouldBlock | TimedOut => "it does not answer".to_owned(),
        _ => cause.to_string(),
    }
}

impl WireError {
    pub(super) fn into_dial_error(self, address: &str) -> Error {
        Error::new(Code::Unavailable, format!("cannot use the worker at {address}: {self}"))
    }
}

pub(super) fn lost(address: &str, cause: io::Error) -> Error {
    Error::new(Code::Unavailable, format!("the worker at {address} was lost: {}", describe(&cause)))
}

impl Wire {
    pub(super) fn dial(address: &str, credentials: &Credentials) -> Result<Self, WireError> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for candidate in address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT));
        }
        Self::call(socket?, credentials)
    }

    fn call(mut socket: TcpStream, credentials: &Credentials) -> Result<Self, WireError> {
        socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        let mut noise = credentials.handshake(true)?;
        socket.write_all(&[greeting(credentials.build), next_step(&mut noise)?].concat())?;
        check_greeting(&read_plain(&mut socket)?, credentials.build)?;
        noise.read_message(&read_plain(&mut socket)?, &mut []).map_err(|_| WireError::Secret)?;
        Ok(Self::secured(socket, noise)?)
    }

    pub(super) fn accept(
        mut socket: TcpStream,
        credentials: &Credentials,
    ) -> Result<Self, WireError> {
        socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        let (theirs, step) = (read_plain(&mut socket)?, read_plain(&mut socket)?);
        let mut noise = credentials.handshake(false)?;
        let outcome = check_greeting(&theirs, credentials.build)
            .and_then(|()| noise.read_message(&step, &mut []).map_err(|_| WireError::Secret));
        let answer = if outcome.is_ok() { next_step(&mut noise)? } else { framed(&[]) };
        socket.write_all(&[greeting(credentials.build), answer].concat())?;
        outcome.and_then(|_| Ok(Self::secured(socket, noise)?))
    }

    fn secured(socket: TcpStream, noise: HandshakeState) -> io::Result<Self> {
        socket.set_read_timeout(Some(READ_TIMEOUT))?;
        socket.set_write_timeout(Some(6 * READ_TIMEOUT))?;
        socket.set_nodelay(true)?;
        let keys = Arc::new(noise.into_stateless_transport_mode().map_err(io::Error::other)?);
        let cipher = || Cipher {
            keys: keys.clone(),
            nonce: 0,
            plain: vec![0; FRAME_BYTES],
            sealed: vec![0; 2 + FRAME_BYTES],
        };
        Ok(Self {
            inbound: Inbound(BufReader::new(socket.try_clone()?), cipher()),
            outbound: Outbound(socket.try_clone()?, cipher()),
            socket: Socket(socket),
        })
    }
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn greeting(version: &str) -> Vec<u8> {
    framed(&[GREETING, version.as_bytes()].concat())
}

fn check_greeting(theirs: &[u8], version: &str) -> Result<(), WireError> {
    match theirs.strip_prefix(GREETING).ok_or(WireError::NotTidewell)? {
        same if same == version.as_bytes() => Ok(()),
        other => Err(WireError::Version {
            theirs: other.escape_ascii().to_string(),
            ours: version.to_owned(),
        }),
    }
}

fn next_step(noise: &mut HandshakeState) -> io::Result<Vec<u8>> {
    let mut step = [0; HANDSHAKE_BYTES];
    let length = noise.write_message(&[], &mut step).map_err(io::Error::other)?;
    Ok(framed(&step[..length]))
}

fn read_length(socket: &mut impl Read) -> io::Result<usize> {
    let mut length = [0; 2];
    socket.read_exact(&mut length).map(|()| u16::from_be_bytes(length).into())
}

fn read_plain(socket: &mut TcpStream) -> Result<Vec<u8>, WireError> {
    let length = Some(read_length(socket)?).filter(|length| *length <= HANDSHAKE_BYTES);
    let mut bytes = vec![0; length.ok_or(WireError::NotTidewell)?];
    Ok(socket.read_exact(&mut bytes).map(|()| bytes)?)
}

/// A message, and the bytes that follow it.
pub(super) fn encode(message: &impl Serialize, payload: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    bytes.extend_from_slice(payload);
    Ok(bytes)
}

impl Outbound {
    pub(super) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_bytes(&encode(message, &[])?, LAST)
    }

    /// Sends the bytes in as many frames as they need. The last frame carries `mark`.
    pub(super) fn send_bytes(&mut self, mut bytes: &[u8], mark: u8) -> io::Result<()> {
        let Self(socket, Cipher { keys, nonce, plain, sealed }) = self;
        loop {
            let count = bytes.len().min(DATA_BYTES);
            bytes.copy_to_slice(&mut plain[..count]);
            plain[count] = if bytes.is_empty() { mark } else { MORE };
            let length = keys
                .write_message(*nonce, &plain[..=count], &mut sealed[2..])
                .map_err(io::Error::other)?;
            *nonce += 1;
            sealed[..2].copy_from_slice(&(length as u16).to_be_bytes());
            socket.write_all(&sealed[..2 + length])?;
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }
}

impl Inbound {
    /// A message, and the bytes that followed it.
    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Bytes)> {
        let mut bytes = Vec::new();
        while self.receive_frame(&mut bytes)? == MORE {}
        let bytes = Bytes::from(bytes);
        let (message, payload) = postcard::take_from_bytes(&bytes).map_err(io::Error::other)?;
        Ok((message, bytes.slice_ref(payload)))
    }

    /// Appends one frame's payload to `bytes`, and returns its mark.
    pub(super) fn receive_frame(&mut self, bytes: &mut Vec<u8>) -> io::Result<u8> {
        let Self(socket, Cipher { keys, nonce, plain, sealed }) = self;
        let sealed = &mut sealed[..read_length(socket)?];
        socket.read_exact(sealed)?;
        let length = keys.read_message(*nonce, sealed, plain).unwrap_or(0);
        *nonce += 1;
        let (mark, data) = plain[..length]
            .split_last()
            .ok_or_else(|| io::Error::other("its bytes were changed on the way"))?;
        bytes.extend_from_slice(data);
        Ok(*mark)
    }
}

impl Socket {
    pub(super) fn close(&self) {
        drop(self.0.shutdown(Shutdown::Both));
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    const VERSION: &str = "0.0.2";

    fn meet(text: &[u8], build: &'static str) -> [Result<Wire, WireError>; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let ours = Credentials { key: Credentials::derive_key(b"right"), build: VERSION };
        let theirs = Credentials { key: Credentials::derive_key(text), build };
        let called = std::thread::spawn(move || Wire::accept(listener.accept().unwrap().0, &ours));
        [Wire::call(socket, &theirs), called.join().unwrap()]
    }

    #[test]
    fn both_ends_refuse_another_secret_or_version() {
        assert!(matches!(
            meet(b"wrong", VERSION),
            [Err(WireError::Secret), Err(WireError::Secret)]
        ));
        let [
            Err(WireError::Version { theirs: newer, .. }),
            Err(WireError::Version { theirs: older, .. }),
        ] = meet(b"right", "0.0.1")
        else {
            panic!("the versions were taken for one");
        };
        assert_eq!([newer, older], [VERSION, "0.0.1"]);
    }

    #[test]
    fn messages_of_any_length_arrive_and_a_repeated_frame_does_not() {
        let [mut caller, mut called] = meet(b"right", VERSION).map(Result::unwrap);
        let lengths = [0, 1, DATA_BYTES - 3, DATA_BYTES - 2, DATA_BYTES, 5 * DATA_BYTES];
        let payload = |length: usize| Vec::from_iter((0..length).map(|index| index as u8));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for length in lengths {
                    caller
                        .outbound
                        .send_bytes(&encode(&length, &payload(length)).unwrap(), LAST)
                        .unwrap();
                }
                caller.outbound.1.nonce -= 1;
                caller.outbound.send(&0).unwrap();
            });
            for length in lengths {
                assert_eq!(called.inbound.receive().unwrap(), (length, payload(length).into()));
            }
            assert!(called.inbound.receive::<usize>().is_err());
        });
    }
}
