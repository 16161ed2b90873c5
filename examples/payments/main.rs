//! A worker whose work leaves the store: it bills an order, has a payment service charge for it,
//! and publishes the invoice to a second fenced resource.
//!
//! This is not a transaction across the three. The journal tells a successor what may be half done,
//! and each boundary's own protection makes it safe to finish: the service honours idempotency
//! keys, and the bucket checks generations. `worker.rs` is the part to read.
//!
//! Run it with `cargo run --example payments`.

pub(crate) mod bucket;
pub(crate) mod service;
pub(crate) mod worker;

use std::env;
use std::process::Command;

use fencekv::{EffectState, Error};

use service::Service;
use worker::{SCOPE, Site, Step};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<()> {
    run(Command::new(env::current_exe()?))
}

/// The payment service is `this_program` again, in a process of its own.
pub(crate) fn run(this_program: Command) -> Result<()> {
    if let Some(socket) = env::var_os(service::SOCKET_VARIABLE) {
        return service::serve(socket.as_ref());
    }
    let dir = tempfile::tempdir()?;
    let service = Service::start(this_program, &dir.path().join("payments.sock"))?;
    let site = Site::open(dir.path(), service.client())?;

    site.orders.take_over(SCOPE, "shop")?.put("due/7", "1200")?;
    println!("Order 7 is due: 1200 cents.");

    // Whatever happens inside the closure happens while A is paused.
    let a = worker::run(&site, "A", &mut |step| {
        if step == Step::RecordCharge {
            println!("A bills it, has it charged, and pauses before it can record that.");
            succeed(&site)?;
        }
        Ok(())
    });
    let refusal = a.unwrap_err();
    assert!(matches!(refusal.downcast_ref(), Some(Error::Stale { .. })), "{refusal}");
    println!("A wakes, and is refused: {refusal}.");

    let journal = site.orders.view(SCOPE)?;
    assert_eq!(journal.unresolved_effects()?.count(), 0);
    assert_eq!(
        journal.effect("charge/7")?.and_then(EffectState::into_outcome),
        Some(b"payment-1".into())
    );
    assert_eq!(site.payments.statement()?, ["payment-1 charge/7 1200"]);
    let invoice = String::from_utf8(site.bucket.get("invoice/7")?.ok_or("no invoice")?)?;
    assert_eq!(invoice, "1200 cents, issued by B");
    println!("The customer has paid once, and the invoice reads {invoice:?}.");
    Ok(())
}

fn succeed(site: &Site) -> Result<()> {
    for effect in site.orders.view(SCOPE)?.unresolved_effects()? {
        let effect = effect?;
        let (key, protection) = (effect.key, effect.protection);
        println!("  The journal has {key}: {protection}, so {}.", protection.recovery());
    }
    worker::run(site, "B", &mut |_| Ok(()))?;
    println!("B takes over, repeats the charge under the same key, and publishes the invoice.");
    Ok(())
}
