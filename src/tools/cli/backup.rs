//! `backup` and `restore`, with a directory, a named pipe or a standard stream.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use fencekv_core::internal::BackupReader;

use super::exit::CommandResult;
use super::globals::{Globals, StoreAddress};
use super::output::Output;
use super::terminal::{note, to_json};
use crate::store::backup::Destination;
use crate::{Backup, Error, Options, Result, Store};

pub(super) fn backup(dest: &Path, globals: &Globals, out: &mut Output) -> CommandResult {
    if dest == Path::new("-") {
        refuse_terminal(io::stdout().is_terminal(), "standard output")?;
        let backup = stream(&mut io::stdout().lock(), "standard output".as_ref(), globals)?;
        report_beside_the_stream(&backup, out);
        return Ok(());
    }
    if !fs::metadata(dest).is_ok_and(|it| it.file_type().is_fifo()) {
        return out.record(&copy(Destination::Directory(dest), globals)?);
    }
    let mut pipe = File::options().write(true).open(dest).map_err(Error::io(dest))?;
    let backup = stream(&mut pipe, dest, globals)?;
    // The pipe may be standard output under another name, such as /dev/stdout.
    report_beside_the_stream(&backup, out);
    Ok(())
}

pub(super) fn restore(src: &Path, options: &Options, to: &Path) -> Result<Store> {
    if src != Path::new("-") {
        return options.restore(src, to);
    }
    refuse_terminal(io::stdin().is_terminal(), "standard input")?;
    options.restore_from(BackupReader::new(Box::new(io::stdin()), "standard input".as_ref())?, to)
}

fn stream(to: &mut dyn Write, name: &Path, globals: &Globals) -> Result<Backup> {
    let backup = copy(Destination::Stream(to, name), globals)?;
    to.flush().map_err(Error::io(name)).map(|()| backup)
}

fn copy(to: Destination, globals: &Globals) -> Result<Backup> {
    match globals.address()? {
        StoreAddress::Directory(path) => globals
            .options_with_credentials()?
            .administrative()
            .backup_closed(path, to, &|it| note(it)),
        StoreAddress::Server(url) => match to {
            Destination::Directory(dir) => globals.connect(url)?.backup(dir),
            Destination::Stream(out, path) => globals.connect(url)?.backup_to(out, path),
        },
    }
}

fn report_beside_the_stream(backup: &Backup, out: &Output) {
    let Backup { id, position, bytes, .. } = backup;
    match out.as_json {
        true => _ = writeln!(io::stderr(), "{}", to_json(backup)),
        false => note(&format!("backed up {id} at position {position}, in {bytes} bytes")),
    }
}

fn refuse_terminal(is_terminal: bool, stream: &str) -> Result<()> {
    let cause = format_args!("{stream} is a terminal, and a backup is not text; redirect it");
    if is_terminal { Err(Error::invalid(cause)) } else { Ok(()) }
}
