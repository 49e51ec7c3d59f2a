//! Reads every file of a project into typed documents, on all cores.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use super::{
    CONFIG_FILE,
    decode::Decode,
    diagnostic::Problems,
    source::{Sources, find_resource_files, read_text},
    spec::{Document, ExportSpec, Settings},
    yaml,
};
use crate::model::Config;

const FILES_WORTH_A_THREAD: usize = 64;

#[derive(Default)]
pub struct Documents {
    /// Each with the name of its file.
    pub sound: Vec<(Arc<str>, Document)>,
    /// Text that could not be read. It may declare a name that seems to be missing.
    pub unread: Vec<String>,
}

pub fn read_config(dir: &Path, sources: &mut Sources, problems: &mut Problems) -> (Config, Option<ExportSpec>) {
    let mut config = None;
    match read_text(&dir.join(CONFIG_FILE)) {
        Ok(text) => {
            yaml::parse(sources.next_number(), &text, problems, |node, problems| {
                if config.is_some() {
                    problems.at(node.span, "nagi.yaml holds one document").hint("resources go in the resources folder");
                }
                let read = Settings::decode(node, problems).map(|settings| settings.into_config(problems));
                config.get_or_insert(read.unwrap_or_default());
            });
            sources.add(CONFIG_FILE.into(), text);
        }
        Err(error) if error.kind() == ErrorKind::NotFound && dir.join("nagi.yml").exists() => {
            problems.general("nagi.yml would be ignored").hint("rename it to nagi.yaml");
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => _ = problems.general(format!("cannot read {CONFIG_FILE}: {error}")),
    }
    config.unwrap_or_default()
}

pub fn read_resources(dir: &Path, folder: &Path, sources: &mut Sources, problems: &mut Problems) -> Documents {
    let files = find_resource_files(folder, problems);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let share = files.len().div_ceil(cores).max(FILES_WORTH_A_THREAD);
    let first_number = sources.next_number();
    let read_share = |(at, paths): (usize, &[PathBuf])| read_files(dir, paths, first_number + (at * share) as u32);
    let shares: Vec<Share> = thread::scope(|scope| {
        let mut shares = files.chunks(share).enumerate();
        let own = shares.next();
        let helpers: Vec<_> = shares.map(|share| scope.spawn(move || read_share(share))).collect();
        let theirs = helpers.into_iter().map(|helper| helper.join().expect("reading files does not panic"));
        own.map(read_share).into_iter().chain(theirs).collect()
    });

    let mut all = Documents::default();
    for Share { texts, mut documents, problems: found } in shares {
        texts.into_iter().for_each(|(name, text)| sources.add(name, text));
        all.sound.append(&mut documents.sound);
        all.unread.append(&mut documents.unread);
        problems.absorb(found);
    }
    all
}

#[derive(Default)]
struct Share {
    texts: Vec<(Arc<str>, String)>,
    documents: Documents,
    problems: Problems,
}

fn read_files(dir: &Path, paths: &[PathBuf], first_number: u32) -> Share {
    let (mut share, folder) = (Share::default(), dir.join("").to_string_lossy().into_owned());
    let Share { texts, documents, problems } = &mut share;
    for (number, path) in (first_number..).zip(paths) {
        let whole = path.to_string_lossy();
        let name: Arc<str> = whole.strip_prefix(&folder).unwrap_or(&whole).into();
        let text = read_text(path).unwrap_or_else(|error| {
            problems.general(format!("cannot read {name}: {error}"));
            String::new()
        });
        let skipped = yaml::parse(number, &text, problems, |node, problems| {
            match Document::decode(node, problems).filter(|document| document.metadata.0.is_some()) {
                Some(document) => documents.sound.push((name.clone(), document)),
                None => documents.unread.extend(declared_name(node)),
            }
        });
        documents.unread.extend(skipped.into_iter().map(|range| text[range].to_owned()));
        texts.push((name, text));
    }
    share
}

/// `metadata.name` of a document that is otherwise broken.
fn declared_name(document: &yaml::Node) -> Option<String> {
    let node = ["metadata", "name"].into_iter().try_fold(document, |node, key| match &node.value {
        yaml::Value::Map(pairs) => pairs.iter().find(|pair| pair.key == key).map(|pair| &pair.value),
        _ => None,
    })?;
    String::decode(node, &mut Problems::default())
}
