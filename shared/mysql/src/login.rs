//! A bare signed-in connection, built from mysql_common's packets.
//!
//! mysql_async does everything else, but it cannot hand over the bytes of a binlog or of a result:
//! docs/architecture.md says why its own readers do not serve.

use std::{io, time::Duration};

use cdc_config::{MysqlUrl, TlsMode};
use mysql_async::{DriverError, Error, Result, ServerError};
use mysql_common::{
    constants::CapabilityFlags,
    io::ParseBuf,
    packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest},
    proto::MySerialize,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

const OK: u8 = 0x00;
const MORE: u8 = 0x01;
const SWITCH: u8 = 0xfe;
const ERROR: u8 = 0xff;
const UTF8MB4: u8 = 45;
const PACKET_BYTES_MAX: u32 = 1 << 30;
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(2));

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub struct Wire {
    pub socket: Box<dyn Socket>,
    sequence: u8,
}

/// `None` if the packet is not an error.
pub fn server_error(packet: &[u8]) -> Option<ServerError> {
    let [ERROR, low, high, rest @ ..] = packet else { return None };
    let message = rest.strip_prefix(b"#").and_then(|rest| rest.get(5..)).unwrap_or(rest);
    let message = String::from_utf8_lossy(message).into_owned();
    Some(ServerError { code: u16::from_le_bytes([*low, *high]), message, state: String::new() })
}

impl Wire {
    /// `wanted` are capabilities beyond those that signing in needs.
    pub async fn sign_in(url: &MysqlUrl, wanted: CapabilityFlags) -> Result<Self> {
        let socket = TcpStream::connect((url.host.as_str(), url.port)).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        let mut wire = Self { socket: Box::new(socket), sequence: 0 };
        let greeting = wire.read().await?;
        let greeting: HandshakePacket = ParseBuf(&greeting).parse(())?;

        let is_secure = url.tls != TlsMode::Disabled;
        let mut capabilities = wanted
            | CapabilityFlags::CLIENT_PROTOCOL_41
            | CapabilityFlags::CLIENT_SECURE_CONNECTION
            | CapabilityFlags::CLIENT_LONG_PASSWORD
            | CapabilityFlags::CLIENT_PLUGIN_AUTH;
        if is_secure {
            capabilities |= CapabilityFlags::CLIENT_SSL;
            wire.write(&SslRequest::new(capabilities, PACKET_BYTES_MAX, UTF8MB4)).await?;
            wire.socket = Box::new(super::tls::connect(url, wire.socket).await?);
        }

        let password = url.password.as_ref().map_or("", |password| password.expose());
        let mut nonce = greeting.nonce();
        let plugin = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
        let plugin = plugin.unwrap_or(AuthPlugin::MysqlNativePassword);
        let proof = plugin.gen_data(Some(password), &nonce);
        let (user, no_database) = (Some(url.user.as_bytes()), None::<&[u8]>);
        let response = HandshakeResponse::new(
            proof.as_deref(),
            (8, 0, 0),
            user,
            no_database,
            Some(plugin),
            capabilities,
            None,
            PACKET_BYTES_MAX,
        );
        wire.write(&response).await?;

        loop {
            match &wire.read().await?[..] {
                [OK, ..] => return Ok(wire),
                packet @ [SWITCH, ..] => {
                    let switch: AuthSwitchRequest = ParseBuf(packet).parse(())?;
                    let plugin = switch.auth_plugin();
                    if !matches!(plugin, AuthPlugin::CachingSha2Password | AuthPlugin::MysqlNativePassword) {
                        return Err(DriverError::UnknownAuthPlugin {
                            name: String::from_utf8_lossy(plugin.as_bytes()).into(),
                        }
                        .into());
                    }
                    nonce = switch.plugin_data().to_vec();
                    wire.write_bytes(plugin.gen_data(Some(password), &nonce).as_deref().unwrap_or_default()).await?;
                }
                // caching_sha2_password: 3 accepts the proof, and 4 asks for the password itself.
                [MORE, 3] => {}
                [MORE, 4] if is_secure => wire.write_bytes(format!("{password}\0").as_bytes()).await?,
                [MORE, 4] => wire.write_bytes(&[2]).await?,
                [MORE, public_key @ ..] if public_key.starts_with(b"-----BEGIN") => {
                    let masked: Vec<u8> =
                        password.bytes().chain([0]).zip(nonce.iter().cycle()).map(|(a, b)| a ^ b).collect();
                    wire.write_bytes(&mysql_common::crypto::encrypt(&masked, public_key)).await?;
                }
                _ => return Err(io::Error::other("the server's answer to the password is not understood").into()),
            }
        }
    }

    /// Runs a statement that returns no rows.
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        const QUERY: u8 = 3;
        self.sequence = 0;
        self.write_bytes(&[&[QUERY], sql.as_bytes()].concat()).await?;
        self.read().await.map(drop)
    }

    pub async fn command(&mut self, command: &impl MySerialize) -> Result<()> {
        self.sequence = 0;
        self.write(command).await
    }

    async fn read(&mut self) -> Result<Vec<u8>> {
        let [low, middle, high, sequence] = self.socket.read_u32().await?.to_be_bytes();
        self.sequence = sequence.wrapping_add(1);
        let mut packet = vec![0; u32::from_le_bytes([low, middle, high, 0]) as usize];
        self.socket.read_exact(&mut packet).await?;
        server_error(&packet).map_or(Ok(packet), |error| Err(Error::Server(error)))
    }

    async fn write(&mut self, packet: &impl MySerialize) -> Result<()> {
        let mut bytes = Vec::new();
        packet.serialize(&mut bytes);
        self.write_bytes(&bytes).await
    }

    async fn write_bytes(&mut self, mut payload: &[u8]) -> Result<()> {
        let mut packets = bytes::BytesMut::new();
        self.sequence = mysql_common::proto::codec::packet_to_chunks(self.sequence, &mut payload, &mut packets);
        self.socket.write_all(&packets).await?;
        Ok(self.socket.flush().await?)
    }
}
