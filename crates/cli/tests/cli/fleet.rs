//! Real SQL engines read the Parquet export, with the queries from the manual.

use std::collections::BTreeMap;

use crate::assertions::number;
use crate::folded::Folded;
use crate::sandbox::Sandbox;

#[test]
fn the_manuals_queries_give_syscaps_totals_over_a_hundred_hosts() {
    let sandbox = Sandbox::new();
    sandbox.build("split").build("chain").run(
        "mkdir 1.0 1.1; for host in $(seq 50); do
             syscap record -q --label host=a/$host --label release=1.0 -o 1.0/$host.syscap ./split 20
             syscap record -q --label host=b$host --label release=1.1 -o 1.1/$host.syscap ./chain 10
         done
         syscap export --format parquet -o fleet 1.0; syscap export --format parquet -o fleet 1.0 1.1",
    );
    assert_eq!(sandbox.run("ls -d fleet/date=*/host=* | cut -d/ -f3 | sort -u | wc -l"), "100\n");
    let by_name = |inputs: &str, column: &str| {
        let mut sums = BTreeMap::<String, f64>::new();
        for row in sandbox.json(&format!("report {inputs}"))["functions"].as_array().unwrap() {
            *sums.entry(row["name"].as_str().unwrap().into()).or_default() += number(&row[column]);
        }
        sums
    };
    let [own, old, new] =
        [by_name("1.0 1.1", "self"), by_name("1.0", "total"), by_name("1.1", "total")];

    // Spark takes a minute to install and start, so it runs only if `SQL_ENGINES` names it.
    for engine in std::env::var("SQL_ENGINES").unwrap_or("DuckDB ClickHouse".into()).split(' ') {
        let answers = sandbox.run(&format!(
            "python3-sql $FIXTURES/query.py {engine} $FIXTURES/../../../../docs/fleet.md"
        ));
        let answers: Vec<Vec<Vec<String>>> =
            answers.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let [top, releases, folded] = &answers[..] else { panic!("{answers:?}") };
        let value = |cell: &String| cell.parse::<f64>().unwrap();
        assert!(top.len() >= 3 && top[0][0] == "heavy", "{engine}: {top:?}");
        for row in top {
            assert_eq!(value(&row[1]), own[&row[0]], "{engine}: {row:?}");
        }
        for name in ["heavy", "spin"] {
            let row = releases.iter().find(|row| row[0] == name).unwrap();
            let expected = [&old, &new].map(|totals| totals.get(name).copied().unwrap_or(0.0));
            assert_eq!([value(&row[1]), value(&row[2])], expected, "{engine}: {name}");
        }
        let lines: String = folded.iter().map(|row| format!("{}\n", row[0])).collect();
        assert_eq!(Folded::parse(&lines), sandbox.folded("1.0 1.1"), "{engine}");
    }
}
