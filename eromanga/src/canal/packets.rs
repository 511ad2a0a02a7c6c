//! Canal's packets: a big-endian length, then protobuf. Only the fields that the broker uses are declared.

use std::io;

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const REQUEST_BYTES_MAX: usize = 1 << 20;
const MAGIC_NUMBER: i32 = 17;
pub const NO_COMPRESSION: i32 = 1;

pub const HANDSHAKE: i32 = 1;
pub const AUTHENTICATION: i32 = 2;
pub const ACK: i32 = 3;
pub const SUBSCRIPTION: i32 = 4;
pub const UNSUBSCRIPTION: i32 = 5;
pub const GET: i32 = 6;
pub const MESSAGES: i32 = 7;
pub const CLIENT_ACK: i32 = 8;
pub const HEARTBEAT: i32 = 11;
pub const CLIENT_ROLLBACK: i32 = 12;

#[derive(Message)]
pub struct Packet {
    #[prost(int32, tag = "1")]
    magic_number: i32,
    #[prost(int32, tag = "2")]
    version: i32,
    #[prost(int32, tag = "3")]
    pub kind: i32,
    #[prost(int32, tag = "4")]
    compression: i32,
    #[prost(bytes, tag = "5")]
    pub body: Vec<u8>,
}

#[derive(Message)]
pub struct Handshake {
    #[prost(string, tag = "1")]
    pub encoding: String,
    #[prost(bytes, tag = "2")]
    pub seed: Vec<u8>,
    #[prost(int32, tag = "3")]
    pub compression: i32,
}

#[derive(Message)]
pub struct Authentication {
    #[prost(bytes, tag = "2")]
    pub password: Vec<u8>,
    #[prost(string, tag = "5")]
    pub destination: String,
    #[prost(string, tag = "6")]
    pub client_id: String,
    #[prost(string, tag = "7")]
    pub filter: String,
}

#[derive(Message)]
pub struct Ack {
    #[prost(int32, optional, tag = "1")]
    pub error_code: Option<i32>,
    #[prost(string, tag = "2")]
    pub error_message: String,
}

#[derive(Message)]
pub struct Subscribe {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    pub client_id: String,
    #[prost(string, tag = "7")]
    pub filter: String,
}

#[derive(Message)]
pub struct Get {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    pub client_id: String,
    #[prost(int32, tag = "3")]
    pub fetch_size: i32,
    #[prost(int64, optional, tag = "4")]
    pub timeout: Option<i64>,
    /// The ordinal of Java's `TimeUnit`.
    #[prost(int32, optional, tag = "5")]
    pub unit: Option<i32>,
    #[prost(bool, tag = "6")]
    pub auto_ack: bool,
}

/// The entries, which [`cdc_format::Renderer`] writes, are a further field.
#[derive(Message)]
pub struct Messages {
    #[prost(int64, tag = "1")]
    pub batch_id: i64,
}

#[derive(Message)]
pub struct ClientAck {
    #[prost(int64, tag = "3")]
    pub batch_id: i64,
}

pub async fn read(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Packet> {
    let (length, mut bytes) = (socket.read_u32().await? as usize, Vec::new());
    if length > REQUEST_BYTES_MAX || socket.take(length as u64).read_to_end(&mut bytes).await? < length {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(Packet::decode(&bytes[..])?)
}

pub async fn write(socket: &mut (impl AsyncWrite + Unpin), kind: i32, body: Vec<u8>) -> io::Result<()> {
    let packet = Packet { magic_number: MAGIC_NUMBER, version: 1, kind, compression: NO_COMPRESSION, body };
    let length = i32::try_from(packet.encoded_len()).map_err(io::Error::other)?;
    let mut bytes = Vec::with_capacity(4 + length as usize);
    bytes.extend_from_slice(&length.to_be_bytes());
    packet.encode(&mut bytes)?;
    drop(packet);
    socket.write_all(&bytes).await
}
