//! Code that already uses `tracing` or `log` needs one line for each.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    syscap::init_tracing()?;
    syscap::init_log()?;

    let _request = tracing::info_span!("request", path = "/index").entered();
    tracing::warn!(tries = 3, "the database is slow");
    log::info!("served {} bytes", 512);
    Ok(())
}
