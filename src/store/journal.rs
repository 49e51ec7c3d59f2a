//! `state.jsonl`: a header, then lines that each replace some records.
//!
//! A line is one consistent moment and carries a checksum. Only the last can be torn, and is then
//! dropped. When the lines outgrow the state, the file is rewritten beside itself and renamed.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, Seek, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{State, StateError, state::Change};

const FILE: &str = "state.jsonl";
const FORMAT: u32 = 1;
const SMALLEST_TO_REWRITE: u64 = 1 << 20;
const RECORDS_A_LINE: usize = 1_000;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    /// How many lines were written with the header. These cannot be torn.
    #[serde(default)]
    snapshot: usize,
}

impl Change {
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        let change = serde_json::to_vec(self)?;
        write!(out, "{{\"crc\":{},\"change\":", crc32fast::hash(&change))?;
        out.write_all(&change)?;
        out.write_all(b"}\n")
    }

    fn decode(line: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(line).map_err(|error| error.to_string())?;
        let parts =
            text.strip_prefix("{\"crc\":").and_then(|rest| rest.strip_suffix("}\n")?.split_once(",\"change\":"));
        let (_, change) = parts
            .filter(|(crc, change)| crc.parse() == Ok(crc32fast::hash(change.as_bytes())))
            .ok_or("its checksum does not match")?;
        serde_json::from_str(change).map_err(|error| error.to_string())
    }
}

pub struct Journal {
    path: PathBuf,
    /// The end of the last whole line. Zero if there is no file.
    length: u64,
    /// About how long the file would be if it were rewritten.
    live_length: u64,
}

impl Journal {
    /// Changes nothing on disk.
    pub fn read(state_dir: &Path) -> Result<(Self, State), StateError> {
        let path = state_dir.join(FILE);
        match fs::read(&path) {
            Ok(bytes) => decode(&bytes, path),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok((Self { path, length: 0, live_length: 0 }, State::default()))
            }
            Err(error) => Err(StateError::Io { path, error }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn wants_rewrite(&self) -> bool {
        self.length == 0 || self.length > SMALLEST_TO_REWRITE.max(self.live_length * 3 / 2)
    }

    /// On disk when it returns. It first cuts off whatever a failed write left.
    pub fn append(&mut self, change: &Change) -> io::Result<()> {
        if self.length == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        let mut line = Vec::new();
        change.encode(&mut line)?;
        let file = File::options().write(true).open(&self.path).inspect_err(|error| {
            if error.kind() == io::ErrorKind::NotFound {
                self.length = 0;
            }
        })?;
        match file.metadata()?.len() {
            length if length > self.length => file.set_len(self.length)?,
            length if length < self.length => {
                self.length = 0;
                return Err(io::Error::other("another program has shortened the file"));
            }
            _ => {}
        }
        file.write_all_at(&line, self.length)?;
        file.sync_data()?;
        self.length += line.len() as u64;
        Ok(())
    }

    pub fn rewrite(&mut self, state: &State) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(Path::new("."));
        let draft = self.path.with_extension("draft");
        let write = || {
            let records: Vec<_> = state.records.iter().collect();
            let lines = records.len().div_ceil(RECORDS_A_LINE) + usize::from(!state.halts.is_empty());
            let mut out = BufWriter::new(File::create(&draft)?);
            serde_json::to_writer(&mut out, &Header { version: FORMAT, snapshot: lines })?;
            out.write_all(b"\n")?;
            for some in records.chunks(RECORDS_A_LINE) {
                let readiness = some.iter().map(|&(name, record)| (name.clone(), record.clone())).collect();
                Change { readiness, halts: BTreeMap::new() }.encode(&mut out)?;
            }
            if !state.halts.is_empty() {
                let halts = state.halts.iter().map(|(name, halt)| (name.clone(), Some(halt.clone()))).collect();
                Change { readiness: BTreeMap::new(), halts }.encode(&mut out)?;
            }
            let mut file = out.into_inner()?;
            file.sync_all()?;
            fs::rename(&draft, &self.path)?;
            file.stream_position()
        };
        self.length = write().inspect_err(|_: &io::Error| _ = fs::remove_file(&draft))?;
        self.live_length = self.length;
        File::open(folder).and_then(|folder| folder.sync_all()).inspect_err(|_| self.length = 0)
    }
}

fn decode(bytes: &[u8], path: PathBuf) -> Result<(Journal, State), StateError> {
    let damaged = |line: usize, problem: &dyn ToString| StateError::Damaged {
        place: path.display().to_string(),
        part: format!("line {line}"),
        problem: problem.to_string(),
    };
    let mut lines: Vec<&[u8]> = bstr::ByteSlice::lines_with_terminator(bytes).collect();
    let header: Header =
        serde_json::from_slice(lines.first().unwrap_or(&&[][..])).map_err(|error| damaged(1, &error))?;
    if header.version > FORMAT {
        return Err(StateError::Newer { place: path.display().to_string(), found: header.version, known: FORMAT });
    }
    // A crash cuts a write short. A power cut may also leave zeros in the middle of it.
    lines.pop_if(|last| !last.ends_with(b"\n") || last.contains(&0));
    if lines.len() <= header.snapshot {
        return Err(damaged(lines.len() + 1, &"the file ends too soon"));
    }

    let mut state = State::default();
    let mut written = 0;
    for (number, line) in (1..).zip(&lines).skip(1) {
        let change = Change::decode(line).map_err(|problem| damaged(number, &problem))?;
        written += change.readiness.len() as u64;
        state.apply(change);
    }
    let length: u64 = lines.iter().map(|line| line.len() as u64).sum();
    let live_length = length / written.max(1) * state.records.len() as u64;
    Ok((Journal { path, length, live_length }, state))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::Record;

    fn change(name: &str, generation: u64) -> Change {
        let record = Arc::new(Record { generation, ..Record::default() });
        Change { readiness: [(name.parse().unwrap(), record)].into(), halts: BTreeMap::new() }
    }

    fn generation(dir: &Path) -> Result<Option<u64>, StateError> {
        Journal::read(dir).map(|(_, state)| state.records.get("a").map(|record| record.generation))
    }

    /// A journal in which `a` has had generations 1 and 2, and where each line of it ends.
    fn written(dir: &Path) -> (Vec<u8>, Vec<usize>) {
        let (mut journal, state) = Journal::read(dir).unwrap();
        journal.rewrite(&state).unwrap();
        (1..=2).for_each(|generation| journal.append(&change("a", generation)).unwrap());
        let bytes = fs::read(dir.join(FILE)).unwrap();
        let ends = (1..=bytes.len()).filter(|&end| bytes[end - 1] == b'\n').collect();
        (bytes, ends)
    }

    #[test]
    fn a_write_torn_at_any_byte_falls_back_to_the_moment_before() {
        let dir = tempfile::tempdir().unwrap();
        let (bytes, ends) = written(dir.path());
        for cut in ends[1]..ends[2] {
            fs::write(dir.path().join(FILE), &bytes[..cut]).unwrap();
            assert_eq!(generation(dir.path()).unwrap(), Some(1));
        }
        Journal::read(dir.path()).unwrap().0.append(&change("a", 3)).unwrap();
        assert_eq!(generation(dir.path()).unwrap(), Some(3));
    }

    #[test]
    fn a_flipped_bit_in_any_record_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let (bytes, ends) = written(dir.path());
        for at in ends[0]..bytes.len() - 1 {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(matches!(decode(&flipped, FILE.into()), Err(StateError::Damaged { .. })), "byte {at}");
        }
    }

    #[test]
    fn a_shortened_snapshot_is_damage_and_not_an_empty_state() {
        let dir = tempfile::tempdir().unwrap();
        written(dir.path());
        let (mut journal, state) = Journal::read(dir.path()).unwrap();
        journal.rewrite(&state).unwrap();
        assert_eq!(generation(dir.path()).unwrap(), Some(2));
        let bytes = fs::read(dir.path().join(FILE)).unwrap();
        for cut in 0..bytes.len() {
            assert!(matches!(decode(&bytes[..cut], FILE.into()), Err(StateError::Damaged { .. })), "cut at {cut}");
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        assert!(matches!(decode(b"{\"version\":2,\"more\":1}\nanything", FILE.into()), Err(StateError::Newer { .. })));
    }
}
