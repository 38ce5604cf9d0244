//! Real sensor series, rolled up by hour and compared with plain arithmetic on their text.

use std::collections::BTreeMap;

use crate::support::*;

#[test]
#[cfg_attr(not(shared_data), ignore = "needs ../shared")]
fn real_series_roll_up_by_hour() {
    let folder = shared("data/sensors");
    for file in files_in(&folder, "csv") {
        let mut hours: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for line in std::fs::read_to_string(&file).unwrap().lines().skip(1) {
            let (time, value) = line.split_once(',').unwrap();
            let hour = format!("{}:00:00", time[..13].replace(' ', "T"));
            hours.entry(hour).or_default().push(value.parse().unwrap());
        }

        let rolled_up = Db::new(2).run(&format!(
            "CREATE TABLE series (timestamp TIMESTAMP, value DOUBLE);
             CREATE DYNAMIC TABLE hourly AS
                 SELECT DATE_TRUNC('hour', timestamp) AS hour, COUNT(*), MIN(value), MAX(value), AVG(value)
                 FROM series GROUP BY 1;
             CREATE STAGE sensors URL = 'file://{}';
             CREATE PIPE load AS COPY INTO series FROM @sensors/{} MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE;
             ALTER DYNAMIC TABLE hourly REFRESH;
             SELECT * FROM hourly ORDER BY hour",
            folder.display(),
            file.file_name().unwrap().display(),
        ));
        assert_eq!(rolled_up.rows.len(), hours.len());
        for (row, (hour, mut values)) in rolled_up.rows.iter().map(|row| cells(row)).zip(hours) {
            values.sort_by(f64::total_cmp);
            let found: Vec<f64> = row[1..].iter().map(|cell| cell.parse().unwrap()).collect();
            let count = values.len() as f64;
            assert_eq!(
                (&row[0], &found[..3]),
                (&hour, &[count, values[0], values[values.len() - 1]][..])
            );
            // Adding floats one by one rounds at each step, and Tidewell rounds once.
            let mean = values.iter().sum::<f64>() / count;
            assert!(
                (found[3] - mean).abs() <= mean.abs() * 1e-14,
                "{hour}: {} and {mean}",
                found[3]
            );
        }
    }
}
