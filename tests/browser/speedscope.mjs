// Loads a file in speedscope. Usage: node speedscope.mjs total URL_OF_SPEEDSCOPE FILE
import { newVisitor, rest, run, url } from "./driver.mjs";

const { page } = await newVisitor(url);

await run({
  // Prints the rows of the table of functions: the total, the own cost, and the name.
  async total() {
    await (await page.waitForSelector("input[type=file]")).uploadFile(rest[0]);
    await page.waitForFunction(() => document.title.includes(" - speedscope"));
    await page.keyboard.press("3");
    await page.waitForSelector("table:last-of-type tr td");
    const cells = (row) => [...row.cells].map((cell) => cell.textContent).join("\t");
    for (const row of await page.$$("tr")) console.log(await row.evaluate(cells));
  },
});
