//! `export`, `import` and `scope restore`: one scope out of a store, or into one.

use std::io::{self, ErrorKind, IsTerminal, Read, Seek, Write};
use std::path::PathBuf;

use clap::Args;

use super::exit::{CommandError, CommandResult};
use super::globals::{Globals, StoreAddress};
use super::output::Output;
use super::target::{Purpose, Target};
use super::terminal::note;
use crate::maintenance::archive::url_of;
use crate::{Error, Receipt, Result, Store, Until};

pub(super) fn export(scope: &str, globals: &Globals) -> CommandResult {
    let mut out = Stdout { is_closed: false };
    let exported = match globals.address()? {
        StoreAddress::Directory(path) if Store::is_backup_at(path) => {
            globals.options().export_from_backup(path, scope, &mut out)
        }
        _ => match Target::open(globals, Purpose::Reading)? {
            Target::Directory(store) => store.export(scope, &mut out).and(store.close()),
            Target::Server(client) => client.export(scope, &mut out),
        },
    };
    if out.is_closed { Err(CommandError::ClosedPipe) } else { Ok(exported?) }
}

pub(super) fn import(
    scope: &str,
    replaces: bool,
    globals: &Globals,
    out: &mut Output,
) -> CommandResult {
    if io::stdin().is_terminal() {
        return Err(
            Error::invalid("standard input is a terminal; give the lines with `< FILE`").into()
        );
    }
    let target = Target::open(globals, Purpose::Writing)?;
    out.record(&import_and_close(target, scope, &mut io::stdin().lock(), replaces)?)
}

fn import_and_close(
    target: Target,
    scope: &str,
    lines: &mut dyn Read,
    replaces: bool,
) -> Result<Receipt> {
    let imported = match &target {
        Target::Directory(store) => store.import_by(scope, lines, replaces, None),
        Target::Server(client) if replaces => client.import_replacing(scope, lines),
        Target::Server(client) => client.import(scope, lines),
    };
    target.close();
    imported
}

#[derive(Args)]
#[command(
    after_help = "It needs room in TMPDIR for the scope, and from an archive for the whole store."
)]
pub(super) struct RestoreScope {
    /// The scope's name
    scope: String,
    /// A backup's directory or file, or an archive's or a log's directory or URL
    #[arg(long, value_name = "BACKUP|ARCHIVE")]
    from: PathBuf,
    /// Stop at or before this position, this time (2030-01-31T12:00:00Z), or this long ago (10m)
    #[arg(long, value_name = "POSITION|TIME", value_parser = super::values::until)]
    until: Option<Until>,
}

impl RestoreScope {
    /// The export goes to a file first. Finding it can take longer than a server waits for a body.
    pub(super) fn run(self, globals: &Globals, out: &mut Output) -> CommandResult {
        let Self { scope, from, until } = self;
        let target = Target::open(globals, Purpose::Writing)?;
        let options = globals.options_with_credentials()?.administrative();
        let scratch = std::env::temp_dir();
        let mut lines = tempfile::tempfile_in(&scratch).map_err(Error::io(&scratch))?;
        if until.is_some() || url_of(&from)?.is_some() {
            let until = until.unwrap_or(Until::End);
            let reached = options.export_until(&from, &scope, until, &scratch, &mut lines)?;
            note(&format!("restoring up to {reached}"));
        } else {
            options.export_from_backup(&from, &scope, &mut lines)?;
        }
        lines.rewind().map_err(Error::io(&scratch))?;
        out.record(&import_and_close(target, &scope, &mut lines, true)?)
    }
}

/// Standard output, and whether its reader has gone.
struct Stdout {
    is_closed: bool,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout()
            .write(bytes)
            .inspect_err(|it| self.is_closed = it.kind() == ErrorKind::BrokenPipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().inspect_err(|it| self.is_closed = it.kind() == ErrorKind::BrokenPipe)
    }
}
