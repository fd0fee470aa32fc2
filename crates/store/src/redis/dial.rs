//! Opening a connection. The `redis` crate takes no TLS settings from outside, so TLS is set up here, where it
//! trusts the certificates that the rest of the program does.

use std::{io, sync::Arc};

use futures_util::future::select_ok;
use portico_net::{explain, tls};
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, RedisResult, aio::MultiplexedConnection};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::{TlsConnector, client::TlsStream, rustls::pki_types::ServerName};
use tokio_util::sync::CancellationToken;

#[derive(Debug, thiserror::Error)]
#[error("{}", explain(.0))]
struct DialError(#[source] io::Error);

/// The connection is closed when its last clone is dropped, and one with TLS also when `lost` is cancelled.
pub async fn connect(
    client: &Client,
    config: AsyncConnectionConfig,
    lost: &CancellationToken,
) -> RedisResult<MultiplexedConnection> {
    let info = client.get_connection_info();
    let ConnectionAddr::TcpTls { host, port, .. } = info.addr() else {
        return client.get_multiplexed_async_connection_with_config(&config).await;
    };
    let stream = connect_tls(host, *port).await.map_err(|error| io::Error::other(DialError(error)))?;
    let (connection, driver) =
        MultiplexedConnection::new_with_config(info.redis_settings(), stream, config).await?;
    // By itself the driver would wait for ever for the replies that a silent server owes.
    tokio::spawn(lost.clone().run_until_cancelled_owned(driver));
    Ok(connection)
}

async fn connect_tls(host: &str, port: u16) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    tls::load_trusted_certificates().await;
    // All addresses are tried at once, since a dead one would use up the time that there is to connect.
    let attempts: Vec<_> =
        lookup_host((host, port)).await?.map(|address| Box::pin(TcpStream::connect(address))).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("its name has no address"));
    }
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    TlsConnector::from(Arc::new(tls::config(&[]))).connect(name, stream).await
}
