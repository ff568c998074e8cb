//! An HTTPS receiver that runs on Node, and so uses OpenSSL. It answers with the common name of the client's
//! certificate, and with whether the TLS session was resumed.

use std::process::Command;

use serde_json::{Value, json};

use super::api::with;
use super::process::Process;
use super::tls::Identity;

const PROGRAM: &str = "
    require('https').createServer(JSON.parse(process.argv[1]), (request, answer) => request.resume().on('end', () => {
        const { socket } = request;
        answer.setHeader('Connection', 'close');
        answer.end(`${socket.getPeerCertificate().subject?.CN} ${socket.isSessionReused() ? 'resumed' : 'new'}`);
    })).listen(0, '127.0.0.1', function () { console.log('port', '' + this.address().port) })";

pub struct NodeReceiver {
    pub url: String,
    _process: Process,
}

impl NodeReceiver {
    /// `options` are those of Node's `https.createServer`.
    pub fn start(identity: &Identity, options: Value) -> Self {
        let options = with(json!({"cert": identity.certificate, "key": identity.key}), options);
        let process = Process::start(Command::new("node").args(["-e", PROGRAM, &options.to_string()]));
        Self { url: format!("https://127.0.0.1:{}/", process.wait_line("port ")[5..].trim()), _process: process }
    }
}
