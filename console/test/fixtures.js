export const PIPELINE = `
  CREATE TABLE readings (device VARCHAR, temperature INT);
  CREATE STAGE inbox;
  CREATE PIPE load_files AUTO_INGEST = TRUE AS COPY INTO readings FROM @inbox
    FILE_FORMAT = (TYPE = CSV) ON_ERROR = CONTINUE;
  INSERT INTO readings VALUES ('a', 20);
  CREATE DYNAMIC TABLE hottest TARGET_LAG = '1 second' AS
    SELECT device, MAX(temperature) AS top FROM readings GROUP BY device;
  CREATE STREAM changes ON DYNAMIC TABLE hottest;`;

/** 200 tables: a chain of 40, a fan of 70, ten diamonds of four, and 50 that stand alone. */
export function manyTables() {
  const table = (name) => `CREATE TABLE ${name} (n INT);`;
  const dynamic = (name, ...inputs) =>
    `CREATE DYNAMIC TABLE ${name} TARGET_LAG = '10 minutes' AS ${inputs.map((input) => `SELECT n FROM ${input}`).join(" UNION ALL ")};`;
  const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
  return [
    table("step_0"),
    times(39, (i) => dynamic(`step_${i + 1}`, `step_${i}`)),
    table("events"),
    times(69, (i) => dynamic(`tenant_${i}`, "events")),
    times(10, (i) => [
      table(`raw_${i}`),
      dynamic(`left_${i}`, `raw_${i}`),
      dynamic(`right_${i}`, `raw_${i}`),
      dynamic(`joined_${i}`, `left_${i}`, `right_${i}`),
    ]),
    times(50, (i) => table(`lookup_${i}`)),
  ]
    .flat(2)
    .join("\n");
}
