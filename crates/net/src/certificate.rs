//! What the verifier reads from a certificate itself, where rustls does not.

use rustls::{
    CertificateError, Error,
    pki_types::{
        CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
    },
};
use x509_cert::{
    TbsCertificate, Version,
    der::{Any, Decode, Encode, oid::db::rfc5280::ID_KP_SERVER_AUTH},
    ext::pkix::{
        BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName, name::GeneralName,
    },
    spki::AlgorithmIdentifierOwned,
};

pub struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub fn decode(der: &CertificateDer<'_>) -> Result<Self, Error> {
        x509_cert::Certificate::from_der(der).map(Self).map_err(|_| CertificateError::BadEncoding.into())
    }

    fn fields(&self) -> &TbsCertificate {
        self.0.tbs_certificate()
    }

    /// Whether the certificate is of X.509 version 1, which has no extensions and which rustls cannot read.
    pub fn is_version_1(&self) -> bool {
        self.fields().version() == Version::V1 && self.fields().extensions().is_none()
    }

    /// Whether the certificate may sign other certificates once it is trusted, by OpenSSL's rules.
    pub fn is_authority(&self) -> bool {
        let fields = self.fields();
        match (fields.get_extension::<BasicConstraints>(), fields.get_extension::<KeyUsage>()) {
            (_, Ok(Some((_, usage)))) if !usage.key_cert_sign() => false,
            (Ok(Some((_, constraints))), _) => constraints.ca,
            (_, Ok(None)) => self.is_version_1() && fields.issuer() == fields.subject(),
            _ => true,
        }
    }

    pub fn has_name_constraints(&self) -> bool {
        !matches!(self.fields().get_extension::<NameConstraints>(), Ok(None))
    }

    /// Checks that the certificate is in date and is meant for a server.
    pub fn verify_usable(&self, time: UnixTime) -> Result<(), Error> {
        let validity = self.fields().validity();
        let not_before = UnixTime::since_unix_epoch(validity.not_before.to_unix_duration());
        let not_after = UnixTime::since_unix_epoch(validity.not_after.to_unix_duration());
        let error = match self.fields().get_extension::<ExtendedKeyUsage>() {
            _ if time < not_before => CertificateError::NotValidYetContext { time, not_before },
            _ if time > not_after => CertificateError::ExpiredContext { time, not_after },
            Err(_) => CertificateError::BadEncoding,
            Ok(Some((_, usage))) if !usage.0.contains(&ID_KP_SERVER_AUTH) => CertificateError::InvalidPurpose,
            Ok(_) => return Ok(()),
        };
        Err(error.into())
    }

    /// Whether the common name covers this host. As in curl, that name counts only if the `subjectAltName` names
    /// no host or address.
    pub fn is_valid_by_common_name(&self, name: &ServerName<'_>) -> bool {
        let Ok(Some(common_name)) = self.fields().subject().common_name() else { return false };
        let Ok(extension) = self.fields().get_extension::<SubjectAltName>() else { return false };
        let mut alternatives = extension.iter().flat_map(|(_, names)| &names.0);
        !alternatives.any(|name| matches!(name, GeneralName::DnsName(_) | GeneralName::IpAddress(_)))
            && covers(&common_name.value(), name)
    }

    pub fn is_issued_by(&self, issuer: &Self, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        let fields = self.fields();
        let is_signed = || {
            let (signed, signature) = (fields.to_der().ok()?, self.0.signature().as_bytes()?);
            let mut candidates =
                algorithms.iter().filter(|it| is_encoded_as(fields.signature(), &it.signature_alg_id()));
            Some(candidates.any(|algorithm| issuer.has_signed(&signed, signature, *algorithm)))
        };
        fields.issuer() == issuer.fields().subject() && is_signed() == Some(true)
    }

    /// Whether the certificate's key made this signature.
    pub fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithm: &dyn SignatureVerificationAlgorithm,
    ) -> bool {
        let key = self.fields().subject_public_key_info();
        let verifies = |bytes| algorithm.verify_signature(bytes, message, signature).is_ok();
        is_encoded_as(&key.algorithm, &algorithm.public_key_alg_id())
            && key.subject_public_key.as_bytes().is_some_and(verifies)
    }

    pub fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        let der = self.fields().subject_public_key_info().to_der();
        der.map(Into::into).map_err(|_| CertificateError::BadEncoding.into())
    }
}

/// rustls names an algorithm by its DER without the outer tag and length.
fn is_encoded_as(algorithm: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    Any::encode_from(algorithm).is_ok_and(|encoded| encoded.value() == contents)
}

fn covers(common_name: &str, name: &ServerName<'_>) -> bool {
    let text = name.to_str();
    let text = text.trim_end_matches('.');
    match (common_name.strip_prefix("*."), name) {
        (Some(domain), ServerName::DnsName(_)) => {
            domain.contains('.')
                && text.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
        }
        _ => common_name.eq_ignore_ascii_case(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label_of_a_domain_name() {
        for (common_name, name, expected) in [
            ("MCP.example.com", "mcp.example.com.", true),
            ("*.example.com", "mcp.example.com", true),
            ("*.example.com", "a.mcp.example.com", false),
            ("*.example.com", "example.com", false),
            ("*.com", "example.com", false),
            ("192.0.2.1", "192.0.2.1", true),
            ("*.0.2.1", "192.0.2.1", false),
        ] {
            assert_eq!(covers(common_name, &name.try_into().unwrap()), expected, "{common_name} {name}");
        }
    }
}
