//! The description of the machine that heads the results, and the processor time of its processes.

use std::fs;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{SysconfVar, sysconf};
use rig::postgres::Server;
use rig::procfs::{field, mebibytes};

use crate::common::database::Database;
use crate::common::new_scratch;

pub async fn describe() -> anyhow::Result<String> {
    let postgres = Server::start(new_scratch(None)?, "").await?;
    let settings = "SELECT current_setting('server_version'), current_setting('fsync')";
    let settings = Database::at(postgres.port).connect().await?.query_one(settings, &[]).await?;
    Ok(format!(
        "{} cores of {}, {:.0} GiB, Linux {}; load average {} before the first run\nPostgreSQL {} with fsync {}, in {}",
        std::thread::available_parallelism()?,
        field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.to_owned()),
        mebibytes("/proc/meminfo", "MemTotal")? / 1024.0,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        fs::read_to_string("/proc/loadavg")?.split(' ').next().unwrap_or_default(),
        settings.get::<_, &str>(0),
        settings.get::<_, &str>(1),
        std::env::temp_dir().display(),
    ))
}

/// Some rows hold more connections than the usual limit of 1,024 open files allows. Receivers inherit the new limit.
pub fn raise_open_file_limit() -> anyhow::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft.max(8192).min(hard), hard)?)
}

/// The processor time of these processes and of their children, running or ended, in seconds.
pub fn processor_time(parents: &[u32]) -> anyhow::Result<f64> {
    let mut ticks = 0;
    for entry in fs::read_dir("/proc")?.flatten() {
        let Ok(id) = entry.file_name().to_string_lossy().parse::<u64>() else { continue };
        let Ok(stat) = fs::read_to_string(entry.path().join("stat")) else { continue };
        // After the name come the state, the parent, nine others, and the four times: see proc_pid_stat(5).
        let (_, fields) = stat.rsplit_once(") ").context("a process has no name")?;
        let fields: Vec<u64> = fields.split(' ').map(|field| field.parse().unwrap_or_default()).collect();
        if parents.iter().any(|parent| [id, fields[1]].contains(&u64::from(*parent))) {
            ticks += fields[11..15].iter().sum::<u64>();
        }
    }
    Ok(ticks as f64 / sysconf(SysconfVar::CLK_TCK)?.context("the length of a tick is not known")? as f64)
}
