//! The runbook's remedy for a private database whose disk is full, on a real file system of a few hundred MiB.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;

use crate::support::*;

const EVENTS: &str = "/repositories/old/events";

/// A tmpfs that only the commands of [`Self::enter`] see. It is gone when this is dropped.
struct SmallDisk {
    holder: Process,
    mounted_on: PathBuf,
}

impl SmallDisk {
    fn mount(folder: &Path) -> Self {
        let mut unshare = Command::new("unshare");
        if !geteuid().is_root() {
            unshare.args(["--map-current-user", "--keep-caps"]);
        }
        let script = r#"mount -t tmpfs -o size=320m,mode=755 tmpfs "$0" && echo mounted && exec sleep 3600"#;
        let holder = Process::start(unshare.args(["--mount", "sh", "-c", script]).arg(folder));
        holder.wait_line("mounted");
        Self { holder, mounted_on: folder.to_owned() }
    }

    fn enter(&self, command: &Command) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--mount", "--target", &self.holder.id().to_string()]);
        if !geteuid().is_root() {
            nsenter.args(["--user", "--preserve-credentials"]);
        }
        nsenter.arg(command.get_program()).args(command.get_args());
        nsenter.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        nsenter
    }

    /// The disk's top folder, as seen from outside.
    fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mounted_on.display()).into()
    }

    /// Takes all the free space but `bytes`, for good.
    fn leave_free(&self, name: &str, bytes: u64) {
        let disk = statvfs(&self.path()).unwrap();
        let free = disk.blocks_available() * disk.fragment_size();
        let mut file = File::create(self.path().join(name)).unwrap();
        io::copy(&mut io::Read::take(io::repeat(0), free.saturating_sub(bytes)), &mut file).unwrap();
    }
}

/// About 2 MB that cannot be compressed.
fn publish_2_mb(api: &Api) -> u16 {
    let event = |_| json!({"action": "a", "data": hex::encode(rand::random::<[u8; 10_000]>())});
    api.post(EVENTS, Value::from_iter((0..100).map(event))).status
}

#[test]
fn the_runbook_brings_back_a_private_database_whose_disk_is_full() {
    let (mut worker, receiver) = (Worker::with_private_database(), Receiver::start());
    let disk = SmallDisk::mount(worker.root());
    worker.launch_with(&mut disk.enter(&worker.serve()));
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.api().act("hook", "pause");
    worker.api().publish_many("releases", 3);
    disk.leave_free("other-files", 80 << 20);
    let accepted = (0..100).take_while(|_| publish_2_mb(&worker.api()) == 201).count();
    assert!((5..100).contains(&accepted), "{accepted}");
    worker.stop();
    disk.leave_free("more-files", 0);
    let refusal = run(&mut disk.enter(&worker.serve())).fails(1);
    assert_has(&refusal, "its disk is full. Stop the worker and delete");
    assert_has(&refusal, "/postgres/hookrail.reserve");

    let reserve = disk.path().join("postgres/hookrail.reserve");
    let packed = Command::new("gzip").args(["-1", "-c"]).arg(&reserve).output().unwrap().stdout;
    assert!(packed.len() >= 64 << 20, "the reserve shrinks to {} bytes where files are compressed", packed.len());
    fs::remove_file(reserve).unwrap();
    let mut serve = disk.enter(&worker.command(&["serve", "--listen", "127.0.0.1:0", "--event-retention", "1s"]));
    worker.launch_with(&mut serve);
    worker.wait_log("worker.disk_low");
    until("the old events to go", || worker.api().items(EVENTS).is_empty());
    let mut vacuum = worker.command(&["database-url", "--", "sh", "-c", r#""$0" -X "$DATABASE_URL" -c VACUUM"#]);
    run(&mut disk.enter(vacuum.arg(postgres::program("psql")))).ok();
    worker.stop();

    worker.launch_with(&mut disk.enter(&worker.serve()));
    for _ in 0..accepted {
        assert_eq!(publish_2_mb(&worker.api()), 201);
    }
    worker.api().act("hook", "resume");
    worker.api().wait_cursor("hook", 3);
    assert_eq!(receiver.sequences(), [1, 2, 3]);
    worker.stop();
}
