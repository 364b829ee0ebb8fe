//! Writes one chain: links records, signs checkpoints, rotates and prunes. All of it blocks.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::folder::{self, Claim, Folder};
use super::keys::SigningKey;
use super::link::Head;
use super::record::timestamp;
use super::{Checkpoint, PublicKey};
use crate::config::{AuditConfig, Durability, Sink};
use crate::store::RegisteredChain;

/// The most that is linked before it is written.
const LARGEST_WRITE: usize = 1 << 20;
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

pub struct Chain {
    config: AuditConfig,
    key: SigningKey,
    folder: Option<Folder>,
    head: Head,
    /// The oldest record that retention has left.
    first: u64,
    unwritten: Unwritten,
    unsigned_since: Option<Instant>,
    /// Whether the current file holds more than checkpoints.
    has_records: bool,
    next_pruning: Instant,
    /// Of its start, and later of its close.
    milestone: Option<Checkpoint>,
}

/// Lines that are part of the chain, and stay here until every sink has them.
#[derive(Default)]
struct Unwritten {
    lines: Vec<u8>,
    checkpoints: Vec<Checkpoint>,
    has_failed: bool,
    is_in_file: bool,
    on_stdout: usize,
}

impl Chain {
    /// Continues a chain of this family under `dir`, or starts one. `known` are the keys that may have
    /// signed it so far.
    pub fn open(
        config: AuditConfig,
        dir: &Path,
        family: &str,
        key: SigningKey,
        known: &[PublicKey],
    ) -> io::Result<Self> {
        let (folder, head, first, notes) = if config.sink == Sink::Stdout {
            (None, Head::empty(&folder::new_name(family)), 1, Vec::new())
        } else {
            let Claim { folder, head, first, notes } = Folder::claim(dir, family, known)?;
            (Some(folder), head, first, notes)
        };
        let mut chain = Self {
            has_records: head.seq > 0,
            unwritten: Unwritten::default(),
            unsigned_since: None,
            next_pruning: Instant::now(),
            milestone: None,
            config,
            key,
            folder,
            head,
            first,
        };
        let now = Utc::now();
        if chain.folder.as_ref().is_some_and(|folder| folder.started().is_none()) {
            chain.start_file(now)?;
        }
        chain.sign("start", now);
        chain.milestone = chain.unwritten.checkpoints.last().cloned();
        notes.iter().for_each(|(name, details)| chain.note(name, details));
        chain.flush()?;
        Ok(chain)
    }

    pub fn name(&self) -> &str {
        &self.head.chain
    }

    /// What a cluster's store is told of the chain.
    pub fn registration(&self) -> RegisteredChain {
        RegisteredChain {
            chain: self.name().into(),
            host: super::host_name(),
            checkpoint: self.milestone.as_ref().map(Checkpoint::to_string).unwrap_or_default(),
            is_closed: self.milestone.as_ref().is_some_and(|last| last.reason == "stop"),
            seen: Utc::now().timestamp(),
        }
    }

    /// Writes finished drafts, each with a line break after it. After a failure, `drafts` is what
    /// must be offered again.
    pub fn write(&mut self, drafts: &mut &[u8]) -> io::Result<()> {
        self.flush()?;
        while !drafts.is_empty() {
            let now = Utc::now();
            self.rotate_if_due(now)?;
            let (time, room) = (timestamp(now), self.room().min(LARGEST_WRITE));
            while let Some(end) = memchr::memchr(b'\n', drafts) {
                self.link(&time, &drafts[..end]);
                *drafts = &drafts[end + 1..];
                if self.unwritten.lines.len() >= room {
                    break;
                }
            }
            self.flush()?;
        }
        Ok(())
    }

    /// Does what the passing of time calls for.
    pub fn tend(&mut self) -> io::Result<()> {
        self.flush()?;
        let now = Utc::now();
        if self.folder.as_ref().is_some_and(Folder::has_lost_its_file) {
            tracing::error!("the audit log's current file was deleted; starting another");
            self.start_file(now)?;
            self.sign("rotation", now);
            self.note("file_deleted", &json!({}));
            self.flush()?;
        }
        self.rotate_if_due(now)?;
        let interval = self.config.checkpoint_interval.0;
        if self.unsigned_since.is_some_and(|since| since.elapsed() >= interval) {
            self.sign("interval", now);
        }
        self.flush()?;
        if Instant::now() >= self.next_pruning {
            self.prune(now)?;
        }
        Ok(())
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.flush()?;
        self.sign("stop", Utc::now());
        let stop = self.unwritten.checkpoints.last().cloned();
        self.flush()?;
        self.milestone = stop;
        self.folder.as_ref().map_or(Ok(()), Folder::sync)
    }

    /// Adds an event, which the next write takes along.
    pub fn note(&mut self, name: &str, details: &Value) {
        self.link(&timestamp(Utc::now()), &super::event(name, details).finish());
    }

    fn link(&mut self, time: &str, fields: &[u8]) {
        self.head.append(time, fields, &mut self.unwritten.lines);
        self.unsigned_since.get_or_insert_with(Instant::now);
        self.has_records = true;
    }

    fn sign(&mut self, reason: &str, now: DateTime<Utc>) {
        let time = timestamp(now);
        let checkpoint = Checkpoint::sign(&self.head, &time, reason, self.first, &self.key);
        self.head.append(&time, &checkpoint.fields(), &mut self.unwritten.lines);
        self.unwritten.checkpoints.push(checkpoint);
        self.unsigned_since = None;
    }

    fn flush(&mut self) -> io::Result<()> {
        let unwritten = &mut self.unwritten;
        if unwritten.lines.is_empty() {
            return Ok(());
        }
        if let (Some(folder), false) = (&mut self.folder, unwritten.is_in_file) {
            if std::mem::replace(&mut unwritten.has_failed, true) {
                folder.undo()?;
            }
            folder.append(&unwritten.lines, self.config.durability == Durability::Fsync)?;
            (unwritten.has_failed, unwritten.is_in_file) = (false, true);
        }
        if self.config.takes_stdout() {
            unwritten.print()?;
        }
        for checkpoint in unwritten.checkpoints.drain(..) {
            tracing::info!("audit checkpoint {checkpoint}");
        }
        crate::telemetry::export_audit_lines(&unwritten.lines);
        unwritten.lines.clear();
        unwritten.lines.shrink_to(2 * LARGEST_WRITE);
        (unwritten.is_in_file, unwritten.on_stdout) = (false, 0);
        Ok(())
    }

    /// The bytes until the current file is full.
    fn room(&self) -> usize {
        let size = self.folder.as_ref().map(|folder| folder.size() as usize);
        size.map_or(usize::MAX, |size| self.config.rotate_size.0.saturating_sub(size))
    }

    /// Every file starts with a checkpoint, so that it can be verified without those before it.
    fn rotate_if_due(&mut self, now: DateTime<Utc>) -> io::Result<()> {
        let started = self.folder.as_ref().and_then(Folder::started);
        let is_old = started.is_some_and(|started| now >= started + self.config.rotate_age.0);
        if self.has_records && (is_old || self.room() == 0) {
            self.start_file(now)?;
            self.sign("rotation", now);
        }
        Ok(())
    }

    fn start_file(&mut self, now: DateTime<Utc>) -> io::Result<()> {
        if let Some(folder) = &mut self.folder {
            folder.start_file(self.head.seq + 1, now)?;
            self.has_records = false;
        }
        Ok(())
    }

    /// Says in a checkpoint where the chain now starts, and only then deletes what came before.
    fn prune(&mut self, now: DateTime<Utc>) -> io::Result<()> {
        let (Some(retention), Some(folder)) = (self.config.retention, &self.folder) else {
            return Ok(());
        };
        self.next_pruning = Instant::now() + retention.0.min(PRUNE_INTERVAL);
        let segments = folder.segments().unwrap_or_default();
        // A file's records are no newer than the start of the next.
        let successors = segments.iter().skip(1);
        let expired = successors.take_while(|next| next.started + retention.0 <= now).count();
        if expired == 0 {
            return Ok(());
        }
        if self.first < segments[expired].first_seq {
            self.first = segments[expired].first_seq;
            self.sign("retention", now);
            self.flush()?;
        }
        self.folder.as_ref().map_or(Ok(()), Folder::sync)?;
        for segment in &segments[..expired] {
            if let Err(error) = std::fs::remove_file(&segment.path) {
                tracing::warn!("cannot delete {}: {error}", segment.path.display());
                break;
            }
        }
        Ok(())
    }
}

impl Unwritten {
    /// A stream takes nothing back, so a second try goes on where the first stopped.
    fn print(&mut self) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        while self.on_stdout < self.lines.len() {
            match stdout.write(&self.lines[self.on_stdout..]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => self.on_stdout += written,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        stdout.flush()
    }
}
