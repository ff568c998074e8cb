//! A mail server, with as much of SMTP as a client that sends needs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::tls::Identity;
use super::wait::Journal;

#[derive(Clone, Debug)]
pub struct Mail {
    /// The recipients in the envelope.
    pub to: Vec<String>,
    pub raw: String,
    pub subject: String,
    pub text: String,
    pub was_encrypted: bool,
}

#[derive(Clone, Default)]
pub struct Behaviour {
    /// The server closes every connection at once.
    pub is_away: bool,
    /// The server records a mail, but never confirms it to the client.
    pub hangs: bool,
    /// The recipients that the server rejects.
    pub refuses: Vec<&'static str>,
    /// The recipients whose mail the server rejects only once it has the whole text, as Amazon SES does.
    pub rejects_mail_to: Vec<&'static str>,
    /// The user name and the password that the server requires.
    pub login: Option<(&'static str, &'static str)>,
    /// With this the server offers STARTTLS, unless `starts_with_tls` is set.
    pub tls: Option<Arc<ServerConfig>>,
    pub starts_with_tls: bool,
}

#[derive(Clone)]
pub struct Smtp {
    pub port: u16,
    behaviour: Arc<Mutex<Behaviour>>,
    mails: Journal<Mail>,
    /// Every command that came without TLS.
    pub in_the_clear: Journal<String>,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Smtp {
    pub fn start() -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST)
    }

    pub fn start_at(address: Ipv4Addr) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let server =
            Self { port, behaviour: Arc::default(), mails: Journal::default(), in_the_clear: Journal::default() };
        let shared = server.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let server = shared.clone();
                std::thread::spawn(move || server.serve(Box::new(socket)));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("smtp://127.0.0.1:{}", self.port)
    }

    pub fn change(&self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.behaviour.lock().unwrap());
    }

    pub fn use_tls(&self, identity: &Identity) {
        self.change(|it| it.tls = Some(identity.server_config()));
    }

    pub fn mails_to(&self, address: &str) -> Vec<Mail> {
        self.mails.entries().iter().filter(|mail| mail.to == [address]).cloned().collect()
    }

    /// Waits for the `nth` mail to an address, counting from 1.
    #[track_caller]
    pub fn wait(&self, address: &str, nth: usize) -> Mail {
        let found = self.mails.wait(|all| all.iter().filter(|mail| mail.to == [address]).nth(nth - 1).cloned());
        found.unwrap_or_else(|| panic!("no mail {nth} to {address} among {:#?}", self.mails.entries()))
    }

    fn serve(&self, socket: Box<dyn Stream>) -> io::Result<()> {
        let how = self.behaviour.lock().unwrap().clone();
        let encrypt = |plain| -> Box<dyn Stream> {
            Box::new(StreamOwned::new(ServerConnection::new(how.tls.clone().unwrap()).unwrap(), plain))
        };
        if how.is_away {
            return Ok(());
        }
        let (mut is_encrypted, mut is_let_in, mut to) = (how.starts_with_tls, how.login.is_none(), Vec::new());
        let (mut peer, mut reply) = (BufReader::new(if is_encrypted { encrypt(socket) } else { socket }), "220 test");
        loop {
            peer.get_mut().write_all(format!("{reply}\r\n").as_bytes())?;
            if reply == "220 go ahead" {
                (peer, is_encrypted) = (BufReader::new(encrypt(peer.into_inner())), true);
            }
            let Some(line) = (&mut peer).lines().next().transpose()? else { return Ok(()) };
            if !is_encrypted {
                self.in_the_clear.push(line.clone());
            }
            reply = match line.split(' ').next().unwrap() {
                "EHLO" if how.tls.is_some() && !is_encrypted => "250-test\r\n250-STARTTLS\r\n250 AUTH PLAIN",
                "EHLO" => "250-test\r\n250 AUTH PLAIN",
                "STARTTLS" => "220 go ahead",
                "AUTH" => {
                    let wanted = how.login.map(|(user, password)| BASE64.encode(format!("\0{user}\0{password}")));
                    is_let_in = wanted.as_deref() == line.rsplit(' ').next();
                    if is_let_in { "235 welcome" } else { "535 wrong password" }
                }
                "MAIL" if !is_let_in => "530 log in first",
                "RCPT" if how.refuses.iter().any(|address| line.contains(address)) => "550 no such user",
                "RCPT" => {
                    to.push(line.split(['<', '>']).nth(1).unwrap().to_owned());
                    "250 ok"
                }
                "DATA" => "354 go on",
                "QUIT" => "221 bye",
                _ => "250 ok",
            };
            if reply.starts_with("354") {
                peer.get_mut().write_all(b"354 go on\r\n")?;
                let lines = (&mut peer).lines().map_while(Result::ok).take_while(|line| line != ".");
                let raw =
                    String::from_iter(lines.map(|line| format!("{}\r\n", line.strip_prefix('.').unwrap_or(&line))));
                if how.rejects_mail_to.iter().any(|address| to[0].contains(address)) {
                    reply = "554 Message rejected: Email address is not verified.";
                    continue;
                }
                let parsed = mail_parser::MessageParser::default().parse(&raw).unwrap();
                let (subject, text) =
                    (parsed.subject().unwrap().into(), parsed.body_text(0).unwrap().replace("\r\n", "\n"));
                self.mails.push(Mail { to: std::mem::take(&mut to), raw, subject, text, was_encrypted: is_encrypted });
                if how.hangs {
                    return peer.read_to_end(&mut Vec::new()).map(drop);
                }
                reply = "250 queued";
            }
        }
    }
}
