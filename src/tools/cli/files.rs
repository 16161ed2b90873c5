//! Commands that work on files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fencekv_core::internal::KeyState;
use serde_json::json;

use super::args::{FileCommand, Jump};
use super::backup;
use super::exit::CommandResult;
use super::globals::Globals;
use super::input::{in_file, read_text};
use super::output::Output;
use super::target::close_or_say_why;
use super::terminal::note;
use crate::maintenance::archive::url_of;
use crate::{Claim, Error, Options, Result, Signer, Store, Until};

pub(super) fn run(command: FileCommand, globals: &Globals, out: &mut Output) -> CommandResult {
    match command {
        FileCommand::Init(init) => init.run(globals, out),
        FileCommand::Replicate { log } => {
            let options = log.options(globals.options_with_credentials()?.administrative());
            finish(&options.replicate(globals.directory()?)?, out)
        }
        FileCommand::Restore { src, until, jump } if until.is_some() || url_of(&src)?.is_some() => {
            let (options, until) = (jump.options(globals)?, until.unwrap_or(Until::End));
            let (store, reached) = options.restore_until(&src, globals.directory()?, until)?;
            note(&format!("restored up to {reached}"));
            close(&store)?;
            out.record(
                &json!({ "id": store.id(), "position": store.last_position(), "restored": reached }),
            )
        }
        FileCommand::Restore { src, jump, .. } => {
            finish(&backup::restore(&src, &jump.options(globals)?, globals.directory()?)?, out)
        }
        FileCommand::Adopt { moved, jump } => {
            let (options, path) = (jump.options(globals)?, globals.directory()?);
            finish(&if moved { options.adopt_moved(path)? } else { options.adopt(path)? }, out)
        }
        FileCommand::Verify => {
            let verified =
                globals.options_with_credentials()?.verify(globals.directory_or_log()?)?;
            for span in verified.spans.iter().filter(|_| !out.as_json) {
                note(&format!("it can restore from {} to {}", span.first, span.last));
            }
            out.record(&verified)
        }
        FileCommand::Salvage { dest, jump } => {
            let (store, salvage) = jump.options(globals)?.salvage(globals.directory()?, dest)?;
            salvage.damage.iter().for_each(|damage| note(&damage.to_string()));
            for loss in &salvage.losses {
                let (kind, words) = (loss.name(), format!("may be missing: {loss}"));
                out.either(&json!({ "loss": kind, "message": words }), &words)?;
            }
            finish(&store, out)
        }
        FileCommand::Keygen { file } => Ok(keygen(&file)?),
        FileCommand::Claim { scope, holder } => {
            let claim = Claim::new(&scope, &holder)?;
            out.either(&json!({ "claim": claim }), &claim)
        }
        FileCommand::Sign { claimant, key, incarnation, generation } => {
            let signer = Signer::from_pem(&read_text(&key)?).map_err(in_file(&key))?;
            let grant = signer.sign(&claimant.claim()?, incarnation, generation);
            out.either(&json!({ "grant": grant }), &grant)
        }
    }
}

impl Jump {
    fn options(&self, globals: &Globals) -> Result<Options> {
        Ok(self
            .jump
            .into_iter()
            .fold(globals.options_with_credentials()?.administrative(), Options::jump))
    }
}

/// Closes a new store, and prints its id and position.
fn finish(store: &Store, out: &mut Output) -> CommandResult {
    close(store)?;
    out.record(&json!({ "id": store.id(), "position": store.last_position() }))
}

fn close(store: &Store) -> Result<()> {
    let void =
        store.shared().listed_api_keys()?.into_iter().filter(|key| key.state == KeyState::Void);
    let void = Vec::from_iter(void.map(|key| key.name));
    if !void.is_empty() {
        note(&format!(
            "the named API keys do not work in the new store, since one may have been removed after the copy; `api-keys list` shows them, to add again: {}",
            void.join(", ")
        ));
    }
    if store.public_keys().is_ok_and(|keys| keys.is_empty()) {
        note(
            "the new store has no public keys, since one may have been removed after the copy; add the current ones with `public-keys add`",
        );
    }
    close_or_say_why(store);
    Ok(())
}

fn keygen(file: &Path) -> Result<()> {
    let signer = Signer::generate()?;
    let mut public = PathBuf::from(file);
    public.as_mut_os_string().push(".pub");
    write_new(file, &signer.to_pem()?, 0o600)?;
    write_new(&public, &signer.public_key().to_string(), 0o644).inspect_err(|_| {
        let _ = fs::remove_file(file);
    })
}

fn write_new(path: &Path, text: &str, mode: u32) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
        .map_err(Error::io(path))
}
