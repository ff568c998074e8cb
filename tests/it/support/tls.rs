//! Certificate authorities and server certificates that a test generates.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
pub use rig::tls::Identity;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        Self::of(params(&[]))
    }

    fn of(mut params: CertificateParams) -> Self {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// What `openssl req -x509` makes: a server's certificate that is marked as an authority.
    pub fn posing_as_server(name: &str, until_year: i32) -> Identity {
        let mut params = params(&[name]);
        params.not_after = rcgen::date_time_ymd(until_year, 1, 1);
        let authority = Self::of(params);
        Identity { certificate: authority.pem(), key: authority.0.key().serialize_pem() }
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// `names` are host names or addresses.
    pub fn issue(&self, names: &[&str]) -> Identity {
        self.sign(params(names))
    }

    pub fn issue_expired(&self, names: &[&str]) -> Identity {
        let mut params = params(names);
        params.not_after = rcgen::date_time_ymd(2020, 1, 1);
        self.sign(params)
    }

    fn sign(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }
}

fn params(names: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
    params.distinguished_name.push(DnType::CommonName, format!("test {}", rand::random::<u64>()));
    params
}
