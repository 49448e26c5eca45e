//! Reads the machine's figures from `/proc` and `/sys`. What it does not have is left out.

use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use syscap_format::CounterValue::{self, Float, Int};

/// A host for containers has hundreds of interfaces. Only so many get counters of their own.
const MOST_INTERFACES: usize = 16;

pub struct Reading {
    pub category: &'static str,
    pub name: String,
    pub description: &'static str,
    pub value: CounterValue,
}

pub struct Machine {
    root: PathBuf,
    /// The folder of each, with its name.
    frequencies: Vec<(PathBuf, String)>,
    batteries: Vec<(PathBuf, String)>,
    energy_zones: Vec<(PathBuf, String)>,
    disks: Vec<String>,
    /// The last value of each figure that only grows.
    totals: HashMap<String, u64>,
    readings: Vec<Reading>,
}

impl Machine {
    pub fn new(root: PathBuf) -> Self {
        let entries = |folder: &str, file: &str| {
            let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
            let named = entries
                .map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()));
            let mut found: Vec<_> =
                named.filter(|(path, _)| fs::File::open(path.join(file)).is_ok()).collect();
            found.sort();
            found
        };
        let mut batteries = entries("sys/class/power_supply", "type");
        batteries.retain(|(path, _)| text(&path.join("type")).trim() == "Battery");
        Self {
            frequencies: entries("sys/devices/system/cpu", "cpufreq/scaling_cur_freq"),
            energy_zones: entries("sys/class/powercap", "energy_uj"),
            // Partitions and layered devices have no `device`, and would count an access twice.
            disks: entries("sys/block", "device").into_iter().map(|(_, name)| name).collect(),
            batteries,
            root,
            totals: HashMap::default(),
            readings: Vec::new(),
        }
    }

    /// `seconds` have passed since the last call. The first gives no rates.
    pub fn read(&mut self, seconds: f64) -> Vec<Reading> {
        self.cpu();
        self.memory();
        self.disks();
        self.network();
        self.power(seconds);
        std::mem::take(&mut self.readings)
    }

    fn add(
        &mut self,
        category: &'static str,
        name: &str,
        description: &'static str,
        value: Option<CounterValue>,
    ) {
        self.readings.extend(value.map(|value| Reading {
            category,
            name: name.into(),
            description,
            value,
        }));
    }

    /// How much a total grew. `None` the first time, and when it started over.
    fn growth(&mut self, key: String, total: u64) -> Option<u64> {
        total.checked_sub(self.totals.insert(key, total)?)
    }

    fn add_growth(
        &mut self,
        category: &'static str,
        name: &str,
        description: &'static str,
        total: u64,
    ) {
        let growth = self.growth(name.into(), total);
        self.add(category, name, description, growth.map(|growth| Int(growth as i64)));
    }

    fn cpu(&mut self) {
        for line in
            text(&self.root.join("proc/stat")).lines().map_while(|line| line.strip_prefix("cpu"))
        {
            let (number, times) = line.split_once(' ').unwrap_or_default();
            // The guest times that follow are part of the first two.
            let [user, nice, system, idle, waiting, irq, soft_irq, stolen, ..] = numbers(times)[..]
            else {
                continue;
            };
            let busy = self.growth(format!("busy {number}"), user + nice + system + irq + soft_irq);
            let rest = self.growth(format!("idle {number}"), idle + waiting + stolen);
            let ticks = busy.zip(rest).filter(|(busy, rest)| busy + rest > 0);
            let percent =
                ticks.map(|(busy, rest)| Float(100.0 * busy as f64 / (busy + rest) as f64));
            let name =
                if number.is_empty() { "Combined".into() } else { format!("Total CPU {number}") };
            self.add("CPU Percent", &name, "Percent of the time that it was busy", percent);
        }
        for (path, name) in self.frequencies.clone() {
            let [now, most] = ["scaling_cur_freq", "cpuinfo_max_freq"]
                .map(|file| number(&path.join("cpufreq").join(file)));
            let percent = now
                .zip(most.filter(|&most| most > 0))
                .map(|(now, most)| Float(100.0 * now as f64 / most as f64));
            self.add(
                "CPU Frequency",
                &name.replace("cpu", "CPU "),
                "Percent of its highest frequency",
                percent,
            );
        }
    }

    fn memory(&mut self) {
        let info = text(&self.root.join("proc/meminfo"));
        let kibibytes =
            |key| numbers(info.lines().find_map(|line| line.strip_prefix(key))?).first().copied();
        let used = kibibytes("MemTotal:").zip(kibibytes("MemAvailable:"));
        let used =
            used.map(|(total, available)| Float(total.saturating_sub(available) as f64 * 1024.0));
        self.add("Memory", "Used", "Bytes of the machine's that are not available", used);
    }

    fn disks(&mut self) {
        let stats = text(&self.root.join("proc/diskstats"));
        let disks = stats.lines().filter_map(|line| {
            let name = line
                .split_whitespace()
                .nth(2)
                .filter(|name| self.disks.iter().any(|disk| disk == name))?;
            let [_, _, reads, _, _, _, writes, ..] = numbers(line)[..] else { return None };
            Some((format!(" ({name})"), [reads, writes]))
        });
        for (suffix, [reads, writes]) in with_sum(disks.collect(), " (Combined)") {
            self.add_growth(
                "Disk",
                &format!("Total Reads{suffix}"),
                "Reads since the last value",
                reads,
            );
            self.add_growth(
                "Disk",
                &format!("Total Writes{suffix}"),
                "Writes since the last value",
                writes,
            );
        }
    }

    fn network(&mut self) {
        let stats = text(&self.root.join("proc/net/dev"));
        let interfaces = stats.lines().filter_map(|line| {
            let (name, figures) = line.split_once(':')?;
            let [received, _, _, _, _, _, _, _, sent, ..] = numbers(figures)[..] else {
                return None;
            };
            Some((format!(" ({})", name.trim()), [received, sent]))
        });
        for (suffix, [received, sent]) in
            with_sum(interfaces.collect(), "").take(1 + MOST_INTERFACES)
        {
            self.add_growth(
                "Network",
                &format!("RX Bytes{suffix}"),
                "Bytes received since the last value",
                received,
            );
            self.add_growth(
                "Network",
                &format!("TX Bytes{suffix}"),
                "Bytes sent since the last value",
                sent,
            );
        }
    }

    fn power(&mut self, seconds: f64) {
        for (path, name) in self.batteries.clone() {
            let kinds =
                [("charge_now", "Microampere-hours left"), ("energy_now", "Microwatt-hours left")];
            let left =
                kinds.into_iter().find_map(|(file, unit)| Some((number(&path.join(file))?, unit)));
            left.into_iter().for_each(|(left, unit)| {
                self.add("Battery Charge", &name, unit, Some(Int(left as i64)))
            });
        }
        for (path, zone) in self.energy_zones.clone() {
            let used =
                number(&path.join("energy_uj")).and_then(|total| self.growth(zone.clone(), total));
            let name = format!(
                "{} ({})",
                text(&path.join("name")).trim(),
                zone.trim_start_matches("intel-rapl:")
            );
            self.add(
                "RAPL",
                &name,
                "Watts",
                used.map(|microjoules| Float(microjoules as f64 / 1e6 / seconds)),
            );
        }
    }
}

/// The sum of `devices` under the name `all`, then each of them.
fn with_sum(
    devices: Vec<(String, [u64; 2])>,
    all: &str,
) -> impl Iterator<Item = (String, [u64; 2])> + use<> {
    let sum = [0, 1].map(|index| devices.iter().map(|(_, figures)| figures[index]).sum());
    (!devices.is_empty()).then(|| (all.to_owned(), sum)).into_iter().chain(devices)
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn number(path: &Path) -> Option<u64> {
    text(path).trim().parse().ok()
}

fn numbers(words: &str) -> Vec<u64> {
    words.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_laptops_files_give_sysprofs_counters() {
        let root = tempfile::tempdir().unwrap();
        let write = |step: u64| {
            let files = [
                (
                    "proc/stat",
                    format!(
                        "cpu  {} 0 0 {step} 0 0 0 0\ncpu0 {step} 0 0 {step} 0 0 0 0\nintr 5",
                        3 * step
                    ),
                ),
                ("proc/meminfo", "MemTotal:  10 kB\nMemFree: 1 kB\nMemAvailable: 6 kB".into()),
                (
                    "proc/diskstats",
                    format!("8 0 sda {step} 0 0 0 {} 0\n8 1 sda1 {step} 0 0 0 1 0", 2 * step),
                ),
                ("proc/net/dev", format!("Inter-| Receive\n  lo: {step} 0 0 0 0 0 0 0 7 0")),
                ("sys/block/sda/device", String::new()),
                ("sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", "1000\n".into()),
                ("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", "4000\n".into()),
                ("sys/class/power_supply/AC/type", "Mains\n".into()),
                ("sys/class/power_supply/BAT0/type", "Battery\n".into()),
                ("sys/class/power_supply/BAT0/energy_now", "900\n".into()),
                ("sys/class/powercap/intel-rapl:0/name", "package-0\n".into()),
                ("sys/class/powercap/intel-rapl:0/energy_uj", format!("{}\n", step * 1_000_000)),
            ];
            for (path, contents) in files {
                let path = root.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, contents).unwrap();
            }
        };
        write(10);
        let mut machine = Machine::new(root.path().into());
        assert_eq!(machine.read(1.0).len(), 3, "only what is no rate comes at first");
        write(20);
        let readings = machine.read(2.0);
        let found: Vec<_> = readings.iter().map(|it| (it.category, &*it.name, it.value)).collect();
        let expected = [
            ("CPU Percent", "Combined", Float(75.0)),
            ("CPU Percent", "Total CPU 0", Float(50.0)),
            ("CPU Frequency", "CPU 0", Float(25.0)),
            ("Memory", "Used", Float(4096.0)),
            ("Disk", "Total Reads (Combined)", Int(10)),
            ("Disk", "Total Writes (Combined)", Int(20)),
            ("Disk", "Total Reads (sda)", Int(10)),
            ("Disk", "Total Writes (sda)", Int(20)),
            ("Network", "RX Bytes", Int(10)),
            ("Network", "TX Bytes", Int(0)),
            ("Network", "RX Bytes (lo)", Int(10)),
            ("Network", "TX Bytes (lo)", Int(0)),
            ("Battery Charge", "BAT0", Int(900)),
            ("RAPL", "package-0 (0)", Float(5.0)),
        ];
        assert_eq!(found, expected);
    }
}
