//! TCP keepalive settings, which decide how soon the kernel gives up on an unreachable server. The system's defaults
//! take hours.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::parameters::Parameters;

// Together these give up after 30 s of silence.
const IDLE_SECONDS: u32 = 10;
const INTERVAL_SECONDS: u32 = 5;
const PROBES: u32 = 4;

/// A zero in any field leaves the system's default, as libpq's manual says.
pub struct Keepalive {
    enabled: bool,
    idle_seconds: u32,
    interval_seconds: u32,
    probes: u32,
    user_timeout_millis: u32,
}

impl Keepalive {
    pub fn read(parameters: &Parameters) -> anyhow::Result<Self> {
        let enabled = parameters.number("keepalives")? != Some(0);
        let idle_seconds = parameters.number("keepalives_idle")?.unwrap_or(IDLE_SECONDS);
        let interval_seconds = parameters.number("keepalives_interval")?.unwrap_or(INTERVAL_SECONDS);
        let probes = parameters.number("keepalives_count")?.unwrap_or(PROBES);
        // No probe is sent while data waits to be acknowledged; the user timeout covers that case. Linux
        // also lets it override the count of probes, so by default it is as long as the probes take.
        let knows_probing_time = enabled && ![idle_seconds, interval_seconds, probes].contains(&0);
        let probing_seconds =
            if knows_probing_time { interval_seconds.saturating_mul(probes).saturating_add(idle_seconds) } else { 0 };
        let probing_millis = probing_seconds.saturating_mul(1000).min(i32::MAX.unsigned_abs());
        let user_timeout_millis = parameters.number("tcp_user_timeout")?.unwrap_or(probing_millis);
        Ok(Self { enabled, idle_seconds, interval_seconds, probes, user_timeout_millis })
    }

    pub fn apply(&self, stream: &TcpStream) -> io::Result<()> {
        let socket = SockRef::from(stream);
        if self.enabled {
            let mut keepalive = TcpKeepalive::new();
            if self.idle_seconds > 0 {
                keepalive = keepalive.with_time(Duration::from_secs(self.idle_seconds.into()));
            }
            if self.interval_seconds > 0 {
                keepalive = keepalive.with_interval(Duration::from_secs(self.interval_seconds.into()));
            }
            if self.probes > 0 {
                keepalive = keepalive.with_retries(self.probes);
            }
            socket.set_tcp_keepalive(&keepalive)?;
        }
        if self.user_timeout_millis > 0 {
            #[cfg(target_os = "linux")]
            socket.set_tcp_user_timeout(Some(Duration::from_millis(self.user_timeout_millis.into())))?;
        }
        Ok(())
    }
}
