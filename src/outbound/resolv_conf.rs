//! Reads `/etc/resolv.conf` as glibc does: what is not understood is ignored, and the rest still applies.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use hickory_resolver::config::{ResolverConfig, ResolverOpts};
use hickory_resolver::proto::rr::Name;
use hickory_resolver::system_conf::parse_resolv_conf;

use crate::files;

const MAX_BYTES: u64 = 1 << 20;
/// glibc's bounds for `options timeout:` and `options ndots:`.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_NDOTS: usize = 15;

pub fn read(path: &Path) -> anyhow::Result<(ResolverConfig, ResolverOpts)> {
    let bytes = files::read_bytes(path, MAX_BYTES);
    let (text, ..) = encoding_rs::UTF_8.decode(bytes.as_deref().unwrap_or_default());
    let text = Vec::from_iter(text.lines().map(without_invalid_domains)).join("\n");
    // What is left to fail is a file with no name server, for which resolv.conf(5) specifies the one on this machine.
    let (config, mut options) = parse_resolv_conf(&text).or_else(|_| {
        let cause = bytes.as_ref().map_or_else(ToString::to_string, |_| "it has no valid nameserver line".into());
        let reason = format!("names are looked up at 127.0.0.1, since {} cannot be used: {cause}", path.display());
        tracing::warn!(code = "worker.no_name_server", reason);
        parse_resolv_conf(format!("{text}\nnameserver {}", Ipv4Addr::LOCALHOST))
    })?;
    options.timeout = options.timeout.clamp(MIN_TIMEOUT, MAX_TIMEOUT);
    options.ndots = options.ndots.min(MAX_NDOTS);
    Ok((config, options))
}

/// hickory skips unknown options and directives, but rejects the whole file for one search domain that is not a name.
fn without_invalid_domains(line: &str) -> String {
    let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
    match words.next() {
        Some(keyword @ ("search" | "domain")) => {
            let valid = Vec::from_iter(words.filter(|word| Name::from_str_relaxed(word).is_ok()));
            format!("{keyword} {}", valid.join(" "))
        }
        _ => line.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, UdpSocket};

    use hickory_resolver::proto::op::{Message, ResponseCode};
    use hickory_resolver::proto::rr::{RData, Record, RecordType};
    use tokio::time::Instant;
    use url::Host;

    use super::*;
    use crate::outbound::resolver::Resolver;

    const SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
    const RECEIVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 3);

    /// Starts a name server that knows only `hooks.corp.test`, and returns its port.
    fn start_name_server() -> u16 {
        let socket = UdpSocket::bind((SERVER, 0)).unwrap();
        let port = socket.local_addr().unwrap().port();
        std::thread::spawn(move || {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet) {
                let question = Message::from_vec(&packet[..length]).unwrap();
                let query = &question.queries[0];
                let mut reply = Message::response(question.metadata.id, question.metadata.op_code);
                reply.add_query(query.clone());
                if query.name().to_ascii() != "hooks.corp.test." {
                    reply.metadata.response_code = ResponseCode::NXDomain;
                } else if query.query_type() == RecordType::A {
                    reply.add_answer(Record::from_rdata(query.name().clone(), 0, RData::from(IpAddr::from(RECEIVER))));
                }
                socket.send_to(&reply.to_vec().unwrap(), client).unwrap();
            }
        });
        port
    }

    fn read_text(text: &str) -> (ResolverConfig, ResolverOpts) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path()).unwrap()
    }

    fn servers(config: &ResolverConfig) -> Vec<IpAddr> {
        config.name_servers().iter().map(|server| server.ip).collect()
    }

    #[actix_rt::test]
    async fn what_glibc_ignores_leaves_the_name_server_and_the_search_list_in_force() {
        let port = start_name_server();
        for text in [
            "nameserver 127.0.0.2\nsearch corp.test\noptions retrans:1 retry:1 strict-error ndots:x no-aaaa\n",
            "lookup file bind\nport 53\nnameserver dns.test\nnameserver 127.0.0.2 # ours\nsearch corp.test",
            "nameserver 127.0.0.2\nsearch a..test \"b.test\" corp.test\n",
            "domain .corp..test\nnameserver 127.0.0.2\nsearch corp.test # of (our) office...\n",
            "nameserver 127.0.0.2\nsearch corp.test\noptions timeout:0 attempts:0 ndots:99\n",
            "\u{feff}nameserver 127.0.0.2\r\n\r\nsearch corp.test \r\n",
        ] {
            let (config, options) = read_text(text);
            assert_eq!(servers(&config), [SERVER], "{text}");
            // The file cannot name a port.
            let mut server = config.name_servers()[0].clone();
            for connection in &mut server.connections {
                connection.port = port;
            }
            let config = ResolverConfig::from_parts(None, config.search().into(), vec![server]);
            let resolver = Resolver::with_config(&config, options).unwrap();
            let found = resolver.addresses(Host::Domain("hooks"), Instant::now() + Duration::from_secs(30)).await;
            assert_eq!(found, Ok(vec![RECEIVER.into()]), "{text}");
        }
    }

    #[test]
    fn a_file_with_no_name_server_means_this_machine_and_keeps_its_other_lines() {
        let (config, options) = read_text("search corp.test\noptions ndots:5");
        assert_eq!(servers(&config), [Ipv4Addr::LOCALHOST]);
        assert_eq!((config.search().len(), options.ndots), (1, 5));
        let (config, _) = read(&tempfile::tempdir().unwrap().path().join("absent")).unwrap();
        assert_eq!(servers(&config), [Ipv4Addr::LOCALHOST]);
    }
}
