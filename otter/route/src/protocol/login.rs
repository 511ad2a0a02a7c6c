//! Greets a client and checks its password.
//!
//! The router knows each password, so it can check the short proof of either plugin, and never asks for the password
//! itself.

use std::{collections::BTreeMap, io};

use mysql_common::{
    constants::{CapabilityFlags, StatusFlags},
    io::ParseBuf,
    packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse},
    proto::MySerialize,
    scramble::{scramble_native, scramble_sha256},
};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Client, packets::Packets};
use crate::failure::{Code, Failure, Result};

const PROTOCOL_VERSION: u8 = 10;
const UTF8MB4_COLLATION: u8 = 45;
const LOGIN_BYTES_MAX: usize = 128 << 10;
const FAST_AUTH_SUCCESS: [u8; 2] = [1, 3];
const OFFERED: CapabilityFlags = CapabilityFlags::CLIENT_LONG_PASSWORD
    .union(CapabilityFlags::CLIENT_FOUND_ROWS)
    .union(CapabilityFlags::CLIENT_LONG_FLAG)
    .union(CapabilityFlags::CLIENT_CONNECT_WITH_DB)
    .union(CapabilityFlags::CLIENT_IGNORE_SPACE)
    .union(CapabilityFlags::CLIENT_PROTOCOL_41)
    .union(CapabilityFlags::CLIENT_INTERACTIVE)
    .union(CapabilityFlags::CLIENT_SSL)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_MULTI_STATEMENTS)
    .union(CapabilityFlags::CLIENT_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PS_MULTI_RESULTS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

pub struct Door {
    /// As the shards' servers give it, since clients choose their SQL by it.
    pub version: String,
    pub prefers_sha2: bool,
    pub tls: TlsAcceptor,
    pub requires_tls: bool,
    pub passwords: BTreeMap<String, String>,
    pub database: String,
}

/// A client that has proved who it is.
#[derive(Clone)]
pub struct Visitor {
    pub user: String,
    pub host: String,
    pub capabilities: CapabilityFlags,
    pub collation: u16,
    nonce: [u8; 20],
}

fn malformed() -> Failure {
    Code::BAD_HANDSHAKE.failure("Bad handshake")
}

/// Of printable characters, as some clients take it for a C string.
fn nonce() -> [u8; 20] {
    let mut nonce = [0; 20];
    cdc_link::use_ring().secure_random.fill(&mut nonce).expect("the system has random numbers");
    nonce.map(|byte| b'%' + byte % 90)
}

impl Door {
    pub fn receive(&self, socket: TcpStream) -> Client {
        Client::new(Packets::new(Box::new(socket), LOGIN_BYTES_MAX), &self.database)
    }

    fn plugin(&self) -> AuthPlugin<'static> {
        if self.prefers_sha2 { AuthPlugin::CachingSha2Password } else { AuthPlugin::MysqlNativePassword }
    }

    /// The caller sends the last packet: the OK, or the error.
    pub async fn sign_in(&self, client: &mut Client, id: u32, host: String) -> Result<Visitor> {
        let (nonce, packets) = (nonce(), &mut client.packets);
        let greeting = HandshakePacket::new(
            PROTOCOL_VERSION,
            self.version.as_bytes(),
            id,
            *nonce.first_chunk().expect("it is longer"),
            Some([&nonce[8..], &[0]].concat()),
            OFFERED,
            UTF8MB4_COLLATION,
            StatusFlags::SERVER_STATUS_AUTOCOMMIT,
            Some(self.plugin().as_bytes().to_vec()),
        );
        packets.write_with(|out| greeting.serialize(out));
        packets.reads_ahead = false;
        let first = ParseBuf(exchange(packets).await?).checked_eat_u16_le().ok_or_else(malformed)?;
        packets.reads_ahead = true;
        if CapabilityFlags::from_bits_truncate(first.into()).contains(CapabilityFlags::CLIENT_SSL) {
            let plain = std::mem::replace(&mut packets.socket, Box::new(tokio::io::empty()));
            packets.socket = Box::new(self.tls.accept(plain).await.map_err(Failure::Client)?);
            packets.read().await.map_err(Failure::Client)?;
        } else if self.requires_tls {
            return Err(Code::TLS_REQUIRED.failure("This router takes only connections that use TLS"));
        }

        // A client may claim what was not offered, and then leave it out.
        let mut response = packets.current().to_vec();
        response.iter_mut().zip(OFFERED.bits().to_le_bytes()).for_each(|(claimed, offered)| *claimed &= offered);
        let response: HandshakeResponse = ParseBuf(&response).parse(()).map_err(|_: io::Error| malformed())?;
        let (user, capabilities) = (String::from_utf8_lossy(response.user()).into(), response.capabilities());
        if !capabilities.contains(CapabilityFlags::CLIENT_PROTOCOL_41) {
            return Err(malformed());
        }
        let visitor = Visitor { user, host, capabilities, collation: response.collation().into(), nonce };
        let plugin = response.auth_plugin().cloned().unwrap_or(AuthPlugin::MysqlNativePassword);
        let is_proof = plugin == self.plugin() || response.auth_plugin().is_none();
        self.check_password(packets, &visitor, plugin, is_proof.then_some(response.scramble_buf())).await?;
        self.check_database(response.db_name().unwrap_or_default()).map(|()| visitor)
    }

    /// `request` is what follows the command's byte.
    pub async fn change_user(&self, client: &mut Client, old: &Visitor, request: &[u8]) -> Result<Visitor> {
        let mut rest = ParseBuf(request);
        let user = String::from_utf8_lossy(rest.eat_null_str()).into();
        let (proof, database) = (rest.checked_eat_u8_str().ok_or_else(malformed)?, rest.eat_null_str());
        let collation = rest.checked_eat_u16_le().unwrap_or(old.collation);
        let can_switch = old.capabilities.contains(CapabilityFlags::CLIENT_PLUGIN_AUTH);
        let plugin =
            if can_switch { AuthPlugin::from_bytes(rest.eat_null_str()) } else { AuthPlugin::MysqlNativePassword };
        let visitor = Visitor { user, collation, ..old.clone() };
        self.check_password(&mut client.packets, &visitor, plugin, (!can_switch).then_some(proof)).await?;
        self.check_database(database).map(|()| visitor)
    }

    pub fn check_database(&self, name: &[u8]) -> Result<()> {
        let (name, own) = (String::from_utf8_lossy(name), &self.database);
        if name.is_empty() || name == *own {
            return Ok(());
        }
        Err(Code::UNKNOWN_DATABASE.failure(format_args!("Unknown database '{name}'; this router serves only '{own}'")))
    }

    /// Without a proof, asks for one.
    async fn check_password(
        &self,
        packets: &mut Packets,
        visitor: &Visitor,
        plugin: AuthPlugin<'_>,
        proof: Option<&[u8]>,
    ) -> Result<()> {
        let is_known = matches!(plugin, AuthPlugin::CachingSha2Password | AuthPlugin::MysqlNativePassword);
        let plugin = if is_known { plugin } else { self.plugin() };
        let (nonce, proof) = match proof {
            Some(proof) => (visitor.nonce, proof.to_vec()),
            None => {
                let nonce = nonce();
                let switch = AuthSwitchRequest::new(plugin.as_bytes(), [&nonce[..], &[0]].concat());
                packets.write_with(|out| switch.serialize(out));
                (nonce, exchange(packets).await?.to_vec())
            }
        };
        let (proof, is_sha2) = (if proof == [0] { &[] } else { &proof[..] }, plugin == AuthPlugin::CachingSha2Password);
        let proves = |password: &String, nonce: &[u8]| {
            let expected = match is_sha2 {
                true => scramble_sha256(nonce, password.as_bytes()).map(Vec::from),
                false => scramble_native(nonce, password.as_bytes()).map(Vec::from),
            };
            bool::from(expected.unwrap_or_default().ct_eq(proof))
        };
        // Some clients take the zero that ends a switch's nonce for a part of it.
        let is_right = |password| proves(password, &nonce) || proves(password, &[&nonce[..], &[0]].concat());
        if !self.passwords.get(&visitor.user).is_some_and(is_right) {
            let (Visitor { user, host, .. }, has_one) = (visitor, if proof.is_empty() { "NO" } else { "YES" });
            let message = format!("Access denied for user '{user}'@'{host}' (using password: {has_one})");
            return Err(Code::ACCESS_DENIED.failure(message));
        }
        if is_sha2 && !proof.is_empty() {
            packets.write(&FAST_AUTH_SUCCESS);
        }
        Ok(())
    }
}

async fn exchange(packets: &mut Packets) -> Result<&[u8]> {
    packets.flush().await.map_err(Failure::Client)?;
    packets.read().await.map_err(Failure::Client)
}
