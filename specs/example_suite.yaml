# The prompts do not say how this team writes amounts. The verifier does, so a skill can learn it.
format: 1
name: invoices
note: A small example, and not a benchmark.
files:
  prices.csv: |
    item,euros
    pen,1.50
    pad,2.25
    ink,7.00
hidden:
  check.sh: |
    say() { echo "{\"failure_mode\": \"$1\", \"guardrail\": \"$2\"}"; exit 1; }
    test -s total.txt || say no_total "Write the total to total.txt."
    grep -qx '[0-9]* *' total.txt || say not_cents "Write amounts as whole cents, with no unit."
    test $(cat total.txt) = $(cat "$BA_HIDDEN/cents") || say wrong_total "Add up the order twice."
verify: sh "$BA_HIDDEN/check.sh"
timeout: 300
tasks:
  - id: two-pens
    prompt: Write the price of 2 pens to total.txt. The prices are in prices.csv.
    hidden: {cents: "300"}
  - id: three-pads
    prompt: Write the price of 3 pads to total.txt. The prices are in prices.csv.
    hidden: {cents: "675"}
  - id: one-ink
    prompt: Write the price of 1 bottle of ink to total.txt. The prices are in prices.csv.
    hidden: {cents: "700"}
  - id: five-pens
    prompt: Write the price of 5 pens to total.txt. The prices are in prices.csv.
    hidden: {cents: "750"}
  - id: four-pads
    prompt: Write the price of 4 pads to total.txt. The prices are in prices.csv.
    hidden: {cents: "900"}
