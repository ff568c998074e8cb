//! The commands where nothing can be written: not the root, the working directory, `HOME` or `TMPDIR`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::postgres::as_server_user;
use crate::support::process::Ran;
use crate::support::smtp::Smtp;
use crate::support::*;

/// Runs commands as a user who is not root, in a directory that this user cannot write to.
struct ReadOnly {
    worker: Worker,
    directory: TempDir,
    /// Holds a copy of the binary, since that user may not be able to reach the build directory.
    bin: TempDir,
}

impl ReadOnly {
    fn new(worker: Worker) -> Self {
        let (directory, bin) = (scratch(), scratch());
        // A file that this process had open for writing could be "busy" in a child that another test has just forked.
        run(Command::new("cp").arg(env!("CARGO_BIN_EXE_hookrail")).arg(bin.path())).ok();
        fs::set_permissions(bin.path().join("hookrail"), Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(directory.path(), Permissions::from_mode(0o555)).unwrap();
        let this = Self { worker, directory, bin };
        assert_has(&this.run("mkdir x").fails(1), "denied");
        this
    }

    /// Starts the worker there too, on a port that the commands know from its variable.
    fn serving() -> Self {
        let mut this = Self::new(Worker::new().env("HOOKRAIL_LISTEN", format!("127.0.0.1:{}", postgres::free_port())));
        let mut serve = this.shell("exec hookrail serve");
        this.worker.launch_with(&mut serve);
        this
    }

    fn shell(&self, script: &str) -> Command {
        let (mut command, directory) = (as_server_user("bash"), self.directory.path());
        let usual = self.worker.command(&[]);
        command.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs(["HOOKRAIL_ROOT", "HOME", "TMPDIR"].map(|name| (name, directory))).current_dir(directory);
        command.env("PATH", format!("{}:{}", self.bin.path().display(), std::env::var("PATH").unwrap()));
        command.env("LC_ALL", "C").args(["--norc", "-ec", script]);
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> Ran {
        run(&mut self.shell(script))
    }

    /// Writes a file that the commands can read.
    fn file(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.bin.path().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        path
    }
}

/// The ways to give `publish` the contents of a file.
fn publish_scripts(file: &Path) -> [String; 4] {
    [
        "hookrail publish releases --file FILE",
        "cat FILE | hookrail publish releases --file -",
        "cat FILE | hookrail publish releases --file /dev/stdin",
        "hookrail publish releases --file <(cat FILE)",
    ]
    .map(|script| script.replace("FILE", file.to_str().unwrap()))
}

#[test]
fn a_file_or_pipe_is_checked_whole_and_then_published() {
    let (read_only, receiver) = (ReadOnly::serving(), Receiver::start());
    let api = read_only.worker.api();
    api.subscribe("hook", "releases", &receiver, json!({"batch": 1000}));
    let lines = String::from_iter((1..=1500).map(|n| format!("{{\"action\":\"a\",\"data\":[{n}]}}\n")));
    for script in publish_scripts(&read_only.file("wrong", &format!("{lines}{{\"acton\":\"a\"}}\n"))) {
        assert_has(&read_only.run(&script).fails(1), "line 1501: acton");
    }
    assert_eq!(api.subscription("hook")["head"], "0");
    for script in publish_scripts(&read_only.file("right", &lines)) {
        assert_has(&read_only.run(&script).ok(), "Published 1500 events");
    }
    api.wait_cursor("hook", 6000);
    let bodies = String::from_iter(receiver.requests().into_iter().map(|request| request.body));
    for sequence in (1..=6000).step_by(250) {
        assert_has(&bodies, &format!(r#""id":"releases:{sequence}","data":[{}]}}"#, sequence % 1500));
    }
}

#[test]
fn only_a_temporary_file_takes_input_past_the_memory_limit() {
    let read_only = ReadOnly::serving();
    let line = read_only.file("line", &format!("{}\n", json!({"action": "a", "data": "x".repeat(1_000_000)})));
    let publish = format!("(for _ in {{1..140}}; do cat {}; done; echo wrong)", line.display());
    let publish = format!("{publish} | hookrail publish releases --file -");
    let refusal = read_only.run(&publish).fails(1);
    ["limit of 128 MiB", "set TMPDIR", "Nothing was published"].iter().for_each(|part| assert_has(&refusal, part));

    let writable = scratch();
    postgres::give_to_server_user(writable.path());
    assert_has(&run(read_only.shell(&publish).env("TMPDIR", writable.path())).fails(1), "line 141: ");
    assert!(read_only.worker.api().items("/repositories").iter().all(|repository| repository["name"] != "releases"));
}

#[test]
fn the_commands_that_listen_prints_subscribe_to_it() {
    let read_only = ReadOnly::serving();
    let listener = Process::start(&mut read_only.shell("exec hookrail listen --port 0"));
    listener.wait_line("hookrail publish");
    read_only.run(listener.text().split_once('\n').unwrap().1).ok();
    listener.wait_line("releases:1 verified (standard)");

    let listener = Process::start(&mut read_only.shell("exec hookrail listen --port 0 --json"));
    assert_has(&listener.wait_line("url"), r#""secret":"whsec_"#);
}

#[test]
fn every_command_works_unless_its_job_is_to_write() {
    const TESTED_ELSEWHERE_IN_THIS_FILE: [&str; 5] = ["serve", "listen", "configure", "demo", "database-url"];
    let (read_only, receiver, smtp) = (ReadOnly::serving(), Receiver::start(), Smtp::start());
    let script = format!(
        r#"hookrail help
        hookrail completions bash
        hookrail check
        hookrail migrate
        hookrail subscription add --id ci --repository releases --url {url} --secret-file <(echo {SECRET})
        hookrail subscription rotate-secret ci --secret-file <(echo {SECRET})
        hookrail action load <(echo '{{"actions": [{{"name": "a"}}]}}')
        hookrail test ci
        hookrail pause ci
        hookrail publish releases --action a
        hookrail skip ci 1
        hookrail resume ci
        hookrail parked retry ci 1
        hookrail resend ci 1
        hookrail replay ci --after 0
        hookrail retry ci
        hookrail stuck ci
        hookrail status
        hookrail attempts ci
        hookrail changes releases
        hookrail event show releases:1
        hookrail repository list
        hookrail portal releases
        hookrail token create --name me --role read
        hookrail subscription edit ci --oauth2-token-url {url} --oauth2-client-id id --oauth2-client-secret-file <(echo s)
        hookrail advance releases --to 10
        hookrail adopt
        hookrail restamp
        HOOKRAIL_SMTP_URL={mail_server} HOOKRAIL_MAIL_FROM=a@shop.example hookrail test-mail b@shop.example
        HOOKRAIL_OLD_SECRET_KEY=$(printf %064d 1) hookrail rekey"#,
        url = receiver.url(),
        mail_server = smtp.url()
    );
    read_only.run(&format!("set -x\n{script}")).ok();

    let help = read_only.run("hookrail help").ok();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = Vec::from_iter(listed.filter_map(|line| line[2..].split(' ').next()).filter(|it| !it.is_empty()));
    assert!(commands.contains(&"publish"), "{help}");
    for command in commands.iter().filter(|command| !TESTED_ELSEWHERE_IN_THIS_FILE.contains(command)) {
        assert_has(&script, &format!("hookrail {command}"));
    }
}

#[test]
fn a_command_whose_job_is_to_write_says_what_it_needs() {
    let read_only = ReadOnly::new(Worker::with_private_database());
    let configure = format!(
        "hookrail configure --webhook ci --webhook-repository releases --webhook-url https://ci.example/ \
         --webhook-secret-file {}",
        read_only.file("secret", SECRET).display()
    );
    assert_has(&read_only.run(&configure).fails(1), "must be able to write to the root");
    assert_has(&read_only.run("hookrail demo --once").fails(1), "needs a writable temporary directory");
    for command in ["serve", "migrate", "database-url -- true"] {
        let refusal = read_only.run(&format!("hookrail {command}")).fails(1);
        assert_has(&refusal, "private database");
        assert_has(&refusal, "Permission denied");
    }
}

#[test]
fn check_names_what_would_stop_a_start() {
    let place = ReadOnly::new(Worker::with_private_database().no_env("HOOKRAIL_ADMIN_TOKEN"));
    let said = place.run("hookrail check").fails(1);
    assert_has(&said, "no token can be made");
    assert_has(&said, "no private database can be made");
}
