//! Which certificates are trusted, and what is said of the others.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyPair, NameConstraints, SigningKey, date_time_ymd,
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig, SupportedProtocolVersion,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer},
        sign::{CertifiedKey, SingleCertAndKey},
        version::{TLS12, TLS13},
    },
};
use x509_cert::der::{Any, Decode, Encode, Tagged, asn1::BitString};

use super::{assert_works, call_error, middlebox::Middlebox};
use crate::{
    fixture::{Fixture, Script},
    harness::{Gateway, Launch, assert_mentions, text_of},
};

type Certified = CertifiedIssuer<'static, KeyPair>;

/// What `openssl req -x509 -subj /CN=NAME` makes: it is marked as an authority, and has no subjectAltName.
fn like_openssl(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn leaf(common_name: &str, names: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn changed(mut params: CertificateParams, change: impl FnOnce(&mut CertificateParams)) -> CertificateParams {
    change(&mut params);
    params
}

fn self_signed(params: CertificateParams) -> Certified {
    Certified::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn signed(params: CertificateParams, issuer: &Certified) -> Certified {
    Certified::signed_by(params, KeyPair::generate().unwrap(), issuer).unwrap()
}

/// An authority whose name constraints allow `other.invalid` alone.
fn name_constrained(common_name: &str) -> CertificateParams {
    let permitted_subtrees = vec![GeneralSubtree::DnsName("other.invalid".into())];
    let constraints = NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() };
    changed(like_openssl(common_name), |it| it.name_constraints = Some(constraints))
}

/// The certificate as `openssl x509 -req` makes it, with no version and no extensions, and signed by
/// this key.
fn as_version_1(certified: &Certified, signer: &Certified) -> CertificateDer<'static> {
    let mut parts = Vec::<Any>::from_der(certified.der()).unwrap();
    let mut fields: Vec<Any> = parts[0].decode_as().unwrap();
    fields.retain(|field| !field.tag().is_context_specific());
    let signature = signer.key().sign(&fields.to_der().unwrap()).unwrap();
    parts[0] = Any::encode_from(&fields).unwrap();
    parts[2] = Any::encode_from(&BitString::from_bytes(&signature).unwrap()).unwrap();
    parts.to_der().unwrap().into()
}

fn acceptor(chain: &[&Certified]) -> TlsAcceptor {
    presenting(chain.iter().map(|certified| certified.der().clone()).collect(), chain[0].key(), &TLS13)
}

/// Presents a certificate chain with a key that need not match it.
fn presenting(
    chain: Vec<CertificateDer<'static>>,
    key: &KeyPair,
    version: &'static SupportedProtocolVersion,
) -> TlsAcceptor {
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let key = default_provider().key_provider.load_private_key(key).unwrap();
    let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    let builder =
        ServerConfig::builder_with_provider(default_provider().into()).with_protocol_versions(&[version]);
    Arc::new(builder.unwrap().with_no_client_auth().with_cert_resolver(resolver)).into()
}

fn trusting(launch: Launch, trusted: &Certified) -> Launch {
    listing(launch, trusted.der())
}

fn listing(launch: Launch, trusted: &CertificateDer<'_>) -> Launch {
    let path = launch.path("trusted.pem");
    let pem = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(trusted)
    );
    launch.file("trusted.pem", pem).env("SSL_CERT_FILE", path)
}

/// A gateway whose upstream is at this host, behind this chain.
async fn behind(up: &Fixture, host: &str, chain: &[&Certified]) -> (Middlebox, Launch) {
    behind_acceptor(up, host, acceptor(chain)).await
}

async fn behind_acceptor(up: &Fixture, host: &str, acceptor: TlsAcceptor) -> (Middlebox, Launch) {
    let middlebox = Middlebox::terminating_tls(acceptor, up.address).await;
    let url = format!("https://{host}:{}/mcp", middlebox.address.port());
    (middlebox, Launch::new(json!({"retry": {"max_retries": 0}, "upstreams": [{"name": "up", "url": url}]})))
}

#[tokio::test]
async fn what_openssl_makes_by_default_is_trusted_once_it_is_listed() {
    let up = Script::remote("up").start().await;
    let with_address = changed(leaf("other", &["127.0.0.1"]), |it| it.is_ca = like_openssl("").is_ca);
    for (host, params) in [
        ("127.0.0.1", with_address),
        ("localhost", like_openssl("localhost")),
        ("127.0.0.1", like_openssl("127.0.0.1")),
    ] {
        let own = self_signed(params);
        let (_front, launch) = behind(&up, host, &[&own]).await;
        assert_works(&trusting(launch, &own).start().await).await;
    }
}

#[tokio::test]
async fn what_openssl_signs_by_default_is_trusted_once_it_or_its_authority_is_listed() {
    let up = Script::remote("up").start().await;
    let root = self_signed(like_openssl("Root"));
    let own = self_signed(leaf("localhost", &[]));
    let marked = signed(like_openssl("localhost"), &root);
    let own_v1 = as_version_1(&own, &own);
    let root_v1 = as_version_1(&root, &root);
    for (presented, holder, trusted) in [
        (own_v1.clone(), &own, &own_v1),
        (as_version_1(&marked, &root), &marked, root.der()),
        (as_version_1(&marked, &root), &marked, &root_v1),
        (marked.der().clone(), &marked, root.der()),
    ] {
        for version in [&TLS12, &TLS13] {
            let acceptor = presenting(vec![presented.clone()], holder.key(), version);
            let (_front, launch) = behind_acceptor(&up, "localhost", acceptor).await;
            assert_works(&listing(launch, trusted).start().await).await;
        }
    }
}

#[tokio::test]
async fn a_server_on_p_521_is_reached_over_both_versions_of_tls() {
    let up = Script::remote("up").start().await;
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
    let own = Certified::self_signed(leaf("localhost", &["localhost"]), key).unwrap();
    // Like OpenSSL with such a certificate, this server turns away a client that does not offer the curve.
    let mut provider = (**portico_net::tls::config(&[]).crypto_provider()).clone();
    provider.kx_groups.retain(|group| group.name() == tokio_rustls::rustls::NamedGroup::secp521r1);
    for version in [&TLS12, &TLS13] {
        let builder = ServerConfig::builder_with_provider(provider.clone().into());
        let builder = builder.with_protocol_versions(&[version]).unwrap().with_no_client_auth();
        let key = PrivateKeyDer::try_from(own.key().serialize_der()).unwrap();
        let config = builder.with_single_cert(vec![own.der().clone()], key).unwrap();
        let (_front, launch) = behind_acceptor(&up, "localhost", Arc::new(config).into()).await;
        assert_works(&trusting(launch, &own).start().await).await;
    }
}

#[tokio::test]
async fn the_common_name_counts_where_subject_alt_name_has_only_an_email_address() {
    let up = Script::remote("up").start().await;
    let root = self_signed(like_openssl("Root"));
    let confined_root = self_signed(name_constrained("Confined"));
    let gateway = async |common_name, names, issuer| {
        let email = rcgen::SanType::Rfc822Name("ada@example.invalid".try_into().unwrap());
        let params = changed(leaf(common_name, names), |it| it.subject_alt_names.push(email));
        let (middlebox, launch) = behind(&up, "localhost", &[&signed(params, issuer)]).await;
        (trusting(launch, issuer).start().await, middlebox)
    };
    assert_works(&gateway("localhost", &[], &root).await.0).await;
    for (common_name, names, issuer) in [
        ("other.invalid", &[][..], &root),
        ("localhost", &["other.invalid"], &root),
        ("localhost", &["192.0.2.1"], &root),
        ("localhost", &[], &confined_root),
    ] {
        assert_mentions(call_error(&gateway(common_name, names, issuer).await.0).await, "subjectAltName");
    }
}

#[tokio::test]
async fn a_version_1_certificate_needs_its_key_its_authority_its_name_and_its_dates() {
    let up = Script::remote("up").start().await;
    let root = self_signed(like_openssl("Root"));
    let confined_root = self_signed(name_constrained("Confined"));
    let good = signed(leaf("localhost", &[]), &root);
    let for_another = signed(leaf("other.invalid", &[]), &root);
    let expired =
        signed(changed(leaf("localhost", &[]), |it| it.not_after = date_time_ymd(2000, 1, 1)), &root);
    let outside = signed(leaf("localhost", &[]), &confined_root);
    for (presented, holder, trusted, fix) in [
        (as_version_1(&good, &root), &for_another, &root, "not trusted"),
        (as_version_1(&good, &good), &good, &root, "not trusted"),
        (as_version_1(&outside, &confined_root), &outside, &confined_root, "not trusted"),
        (as_version_1(&for_another, &root), &for_another, &root, "subjectAltName"),
        (as_version_1(&expired, &root), &expired, &root, "renew"),
    ] {
        for version in [&TLS12, &TLS13] {
            let acceptor = presenting(vec![presented.clone()], holder.key(), version);
            let (_front, launch) = behind_acceptor(&up, "localhost", acceptor).await;
            assert_mentions(call_error(&trusting(launch, trusted).start().await).await, fix);
        }
    }
    assert!(up.received.all().is_empty());
}

#[tokio::test]
async fn the_bridge_and_doctor_trust_it_too_and_name_the_fix_until_then() {
    let own = self_signed(like_openssl("127.0.0.1"));
    let up = Script::remote("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let middlebox = Middlebox::terminating_tls(acceptor(&[&own]), gateway.address.parse().unwrap()).await;
    let agent = Launch::agent(&middlebox.url(""));
    for (launch, said) in [(trusting(agent.clone(), &own), "/up"), (agent, "SSL_CERT_FILE")] {
        assert_mentions(text_of(&launch.bridge().await.tool("list_mcps", json!({})).await), said);
    }
    let doctor = Launch::command(&["doctor", "--url", &middlebox.url("/mcp")]);
    assert_mentions(doctor.failure().await, "the certificate is not trusted");
    assert_mentions(trusting(doctor, &own).failure().await, "the certificate is trusted");
}

#[tokio::test]
async fn a_chain_is_followed_in_any_order_to_a_certificate_in_ssl_cert_dir() {
    let up = Script::remote("up").start().await;
    let root = self_signed(like_openssl("Root"));
    let stray = self_signed(like_openssl("Stray"));
    let middle = signed(like_openssl("Middle"), &root);
    for (host, params) in [
        ("127.0.0.1", leaf("a", &["127.0.0.1"])),
        ("[::ffff:127.0.0.1]", leaf("a", &["::ffff:127.0.0.1"])),
        ("localhost", leaf("localhost", &[])),
    ] {
        let (_front, launch) = behind(&up, host, &[&signed(params, &middle), &root, &stray, &middle]).await;
        let folder = launch.path("certs");
        assert_works(&launch.file("certs/root.pem", root.pem()).env("SSL_CERT_DIR", folder).start().await)
            .await;
    }
}

#[tokio::test]
async fn a_certificate_that_must_be_refused_is_refused_with_its_fix() {
    let up = Script::remote("up").start().await;
    let own = |change: fn(&mut CertificateParams)| self_signed(changed(like_openssl("localhost"), change));
    let good = own(|_| ());
    let impostor = own(|_| ());
    let expired = own(|it| it.not_after = date_time_ymd(2000, 1, 1));
    let early = own(|it| it.not_before = date_time_ymd(3000, 1, 1));
    let for_clients = own(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]);
    let for_another = self_signed(like_openssl("other.invalid"));
    let overruled = self_signed(leaf("localhost", &["other.invalid"]));
    let root = self_signed(like_openssl("Root"));
    let confined_root = self_signed(name_constrained("Confined"));
    let confined_middle = signed(name_constrained("Middle"), &root);
    let [outside_root, outside_middle] =
        [&confined_root, &confined_middle].map(|it| signed(leaf("localhost", &[]), it));
    let another_server = self_signed(leaf("other.invalid", &["other.invalid"]));
    let no_authority = self_signed(changed(leaf("other.invalid", &[]), |it| it.is_ca = IsCa::ExplicitNoCa));
    let [by_another_server, by_no_authority] =
        [&another_server, &no_authority].map(|it| signed(leaf("localhost", &["localhost"]), it));
    let [marked_by_confined, marked_by_server, marked_by_namesake] =
        [&confined_root, &no_authority, &self_signed(like_openssl("Root"))]
            .map(|it| signed(like_openssl("localhost"), it));
    let confined_itself = signed(name_constrained("localhost"), &root);
    for (chain, trusted, fix) in [
        (&[&by_another_server][..], &another_server, "not trusted"),
        (&[&by_no_authority], &no_authority, "not trusted"),
        (&[&marked_by_confined], &confined_root, "not trusted"),
        (&[&marked_by_server], &no_authority, "not trusted"),
        (&[&marked_by_namesake], &root, "not trusted"),
        (&[&confined_itself], &root, "not trusted"),
        (&[&impostor], &good, "SSL_CERT_FILE"),
        (&[&outside_middle], &root, "intermediate"),
        (&[&expired], &expired, "renew"),
        (&[&early], &early, "clock"),
        (&[&for_clients], &for_clients, "server certificate"),
        (&[&for_another], &for_another, "add this one to its subjectAltName"),
        (&[&overruled], &overruled, "add this one to its subjectAltName"),
        (&[&outside_root], &confined_root, "add this one to its subjectAltName"),
        (&[&outside_middle, &confined_middle], &root, "add this one to its subjectAltName"),
    ] {
        let (_front, launch) = behind(&up, "localhost", chain).await;
        assert_mentions(call_error(&trusting(launch, trusted).start().await).await, fix);
    }
    assert!(up.received.all().is_empty());
}

#[tokio::test]
async fn a_server_that_shares_no_cipher_suite_is_told_from_other_failures() {
    // OpenSSL's answer when it has only CBC suites: a fatal handshake_failure alert.
    let middlebox = Middlebox::start(None, async |mut socket| {
        socket.write_all(&[21, 3, 3, 0, 2, 2, 40]).await?;
        socket.read_to_end(&mut Vec::new()).await.map(drop)
    })
    .await;
    let upstream = json!({"name": "up", "url": format!("https://{}/mcp", middlebox.address)});
    let gateway = Gateway::start(json!({"retry": {"max_retries": 0}, "upstreams": [upstream]})).await;
    assert_mentions(call_error(&gateway).await, "CBC suites are not supported");
}

#[tokio::test]
async fn a_plain_port_and_an_empty_trust_store_are_named_as_such() {
    let up = Script::remote("up").start().await;
    let upstream =
        up.with(json!({"url": format!("https://{}/mcp", up.address), "retry": {"max_retries": 0}}));
    assert_mentions(call_error(&Gateway::start(json!({"upstreams": [upstream]})).await).await, "use http://");
    let (_front, launch) = behind(&up, "localhost", &[&self_signed(like_openssl("localhost"))]).await;
    let gateway = launch.env("SSL_CERT_FILE", "absent.pem").start().await;
    assert_mentions(call_error(&gateway).await, "no trusted certificates were found");
}
