//! Records a program that already uses `tracing` and `log`. Each of the two needs one line of setup.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    syscap::init_tracing()?;
    syscap::init_log()?;

    let _request = tracing::info_span!("request", path = "/index").entered();
    tracing::warn!(tries = 3, "the database is slow");
    log::info!("served {} bytes", 512);
    Ok(())
}
