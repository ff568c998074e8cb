//! Child processes, which belong to the process group of a [`Scratch`] and so end when it does.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, PipeReader, Write};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use anyhow::{Context, bail, ensure};
pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::sync::oneshot;

use crate::scratch::Scratch;
use crate::wait::{WAIT_LIMIT, wait_until};

/// A program that runs in the background. Dropping it ends the program and waits for that.
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
    reader: JoinHandle<()>,
    pub(crate) signal_on_drop: Signal,
}

impl Process {
    /// Starts the program. A thread passes each line of its standard output and error to `on_line`, and copies it to
    /// `log_file`.
    pub fn start(
        scratch: &Scratch,
        command: &mut Command,
        log_file: Option<File>,
        on_line: impl FnMut(String) + Send + 'static,
    ) -> anyhow::Result<Self> {
        let (output, writer) = io::pipe()?;
        let child = scratch.spawn(command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer));
        // The command would otherwise hold the pipe open, and the output would never end.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let reader = thread::spawn(move || read_lines(output, log_file, on_line));
        Ok(Self { child: child?, status: None, reader, signal_on_drop: Signal::SIGKILL })
    }

    /// Starts the program like [`Self::start`], and waits for the first line for which `on_line` returns a value.
    /// If the program ends before that, the error quotes its output.
    pub async fn start_until_ready<T: Clone + Send + Sync + 'static>(
        scratch: &Scratch,
        command: &mut Command,
        log_file: Option<File>,
        mut on_line: impl FnMut(String) -> Option<T> + Send + 'static,
    ) -> anyhow::Result<(Self, T)> {
        let startup = Arc::new((OnceLock::new(), Mutex::new(String::new())));
        let shared = startup.clone();
        let mut process = Self::start(scratch, command, log_file, move |line| {
            let (ready, output) = &*shared;
            if ready.get().is_none()
                && let Ok(mut output) = output.lock()
            {
                output.extend(["\n", &line]);
            }
            if let Some(value) = on_line(line) {
                _ = ready.set(value);
            }
        })?;
        let ((ready, output), name) = (&*startup, command.get_program().display());
        wait_until(&format!("{name} to start"), async || Ok(ready.get().is_some() || !process.is_running()?)).await?;
        match ready.get() {
            Some(value) => Ok((process, value.clone())),
            None => {
                let status = process.wait().await?;
                bail!("{name} did not start ({status}):{}", output.lock().map(|text| text.clone()).unwrap_or_default())
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        // Once the process has been reaped, its id may belong to another.
        ensure!(self.status.is_none(), "the process has already ended");
        Ok(nix::sys::signal::kill(Pid::from_raw(self.id().cast_signed()), signal)?)
    }

    /// Returns `None` while the process runs.
    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.status = self.child.try_wait()?;
        Ok(self.status)
    }

    pub fn is_running(&mut self) -> io::Result<bool> {
        Ok(self.exit_status()?.is_none())
    }

    /// Waits until the process has ended and all of its output has been read.
    pub async fn wait(&mut self) -> anyhow::Result<ExitStatus> {
        wait_until("a process to end", async || Ok(!self.is_running()?)).await?;
        wait_until("the end of a process's output", async || Ok(self.reader.is_finished())).await?;
        Ok(self.child.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A process that was stopped with SIGSTOP acts on most signals only after SIGCONT.
        _ = self.signal(self.signal_on_drop).and(self.signal(Signal::SIGCONT));
        _ = self.child.wait();
    }
}

fn read_lines(output: PipeReader, log_file: Option<File>, mut on_line: impl FnMut(String)) {
    let (mut output, mut log_file) = (BufReader::with_capacity(64 << 10, output), log_file.map(BufWriter::new));
    while let Some(Ok(bytes)) = (&mut output).split(b'\n').next() {
        let line = String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        if let Some(file) = &mut log_file {
            _ = writeln!(file, "{line}");
            // A burst of lines takes few writes, and the file is still complete whenever the program is quiet.
            if output.buffer().is_empty() {
                _ = file.flush();
            }
        }
        on_line(line);
    }
}

/// Runs a program to its end, with `input` as its standard input.
pub async fn run(scratch: &Scratch, command: &mut Command, input: &[u8]) -> anyhow::Result<Output> {
    let mut child = scratch.spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let (stdin, input, (report, finished)) = (child.stdin.take(), input.to_vec(), oneshot::channel());
    thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
    thread::spawn(move || report.send(child.wait_with_output()));
    Ok(tokio::time::timeout(WAIT_LIMIT, finished).await.with_context(|| format!("{command:?} did not end"))???)
}

/// Runs a program to its end, and fails with its standard error unless it succeeds.
pub async fn run_successfully(scratch: &Scratch, command: &mut Command) -> anyhow::Result<()> {
    let output = run(scratch, command, b"").await?;
    ensure!(output.status.success(), "{:?} failed: {}", command.get_program(), String::from_utf8_lossy(&output.stderr));
    Ok(())
}
