//! `keygen`, `sign`, and the files that they write and read.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::helpers::{Run, Shell, assert_says};

fn sign(shell: &Shell, words: &str) -> Run {
    shell.run(&format!("sign billing --holder a --incarnation {:032}-1 {words}", 0))
}

#[test]
fn keygen_writes_a_pair_of_which_only_the_user_can_read_the_private_half() {
    let shell = Shell::new();
    assert_eq!(shell.run("keygen key.pem").ok(), "");
    assert_eq!(shell.list("."), ["key.pem", "key.pem.pub"]);
    assert_eq!(fs::metadata(shell.path("key.pem")).unwrap().permissions().mode() & 0o077, 0);
    assert_says(&shell.read("key.pem.pub"), "BEGIN PUBLIC KEY");
}

#[test]
fn keygen_overwrites_neither_half_and_leaves_no_half_behind() {
    for name in ["key", "key.pub"] {
        let shell = Shell::new();
        shell.write(name, "precious");
        assert_says(&shell.run("keygen key").fails(1), name);
        assert_eq!(shell.list("."), [name]);
        assert_eq!(shell.read(name), "precious");
    }
}

#[test]
fn sign_needs_no_store_and_grants_no_generation_0() {
    let shell = Shell::new();
    shell.run("keygen key").ok();
    assert!(sign(&shell, "--key key --generation 1").ok().starts_with("fkv1_"));
    let piped = sign(&shell, "--key - --generation 1").input(shell.read("key")).json();
    assert!(piped["grant"].as_str().unwrap().starts_with("fkv1_"));
    sign(&shell, "--key key --generation 0").fails(2);
}

#[test]
fn the_wrong_half_of_a_pair_is_refused_by_name_and_not_quoted() {
    let shell = Shell::new();
    shell.run("keygen secret").ok();
    assert_says(&sign(&shell, "--key secret.pub --generation 1").fails(2), "secret.pub");
    let message = shell.run("init --store store --public-key secret").fails(2);
    assert_says(&message, "\"secret\"");
    assert!(!message.contains(shell.read("secret").lines().nth(1).unwrap()), "{message}");
    shell.run("init --store store --public-key typo").fails(1);
    assert_eq!(shell.list("."), ["secret", "secret.pub"]);
}

#[test]
fn init_takes_several_keys_also_as_a_windows_editor_saves_them() {
    let shell = Shell::new();
    shell.run("keygen a").ok();
    shell.run("keygen b").ok();
    shell.write("saved", format!("\u{feff}{}\r\n", shell.read("b.pub").replace('\n', " \r\n")));
    shell.run("init --store store --public-key a.pub --public-key saved").ok();
    assert_eq!(
        shell.run("public-keys list --store store").ok(),
        shell.read("a.pub") + &shell.read("b.pub")
    );
}
