// What is selected: as the server's parameters, in words, and as the header's buttons that clear it.

/** @returns {Query} The selection as the server's routes take it. It is empty if nothing is selected. */
function choiceParameters() {
  const lane = selectedLane();
  const time = selectedTime();
  /** @type {Query} */
  const pairs = [];
  if (selectedPhase()) pairs.push(["phase", String(selectedPhase())]);
  if (lane !== null) pairs.push(["lane", detail.laneKeys[lane] ?? setting("lane")]);
  if (time) pairs.push(["from", String(time.from)], ["to", String(time.to)]);
  return pairs;
}

/** What has been loaded, in a few words. */
function wholeName() {
  return server?.isLive ? "the whole time" : "the whole run";
}

/** @param {Span | null} span */
function spanText(span) {
  if (!span) return "";
  if (!timeOrigin()) return `${significant(span.from, 5)} to ${significant(span.to, 5)} s`;
  return `${localTime(timeOrigin() + span.from).replace("T", " ")} to ${dateText(timeOrigin() + span.to).slice(11)}`;
}

function selectedPhaseName() {
  return data.phases.find(isSelectedPhase)?.display_name ?? setting("phase");
}

function selectedLaneName() {
  return detail.lanes[selectedLane() ?? -1] ?? setting("lane");
}

function selectionName() {
  const phase = selectedPhaseName() && `the phase ${selectedPhaseName()}`;
  const lane = selectedLaneName() && `the thread ${selectedLaneName()}`;
  return [phase, lane, spanText(selectedTime())].filter(Boolean).join(", ");
}

/** Shows each part of the selection as a button that clears it, and says if the data lacks one. */
function drawSelection() {
  /** @type {HTMLElement[]} */
  const buttons = [];
  /**
   * @param {keyof Settings} key
   * @param {string} text
   */
  const addButton = (key, text) => {
    if (text) buttons.push(button(`✕ ${text}`, () => change({ [key]: "" })));
  };
  addButton("phase", selectedPhaseName());
  addButton("window", spanText(spanSetting("window")));
  addButton("time", spanText(spanSetting("time")));
  addButton("lane", selectedLaneName());
  addButton("function", writtenName(setting("function")));
  const time = spanSetting("time");
  if (data.isServed && time) buttons.push(button("Load this time in detail", () => loadInDetail(time)));
  part("#selection").replaceChildren(...buttons);

  const notices = [];
  if (selectedPhase() < 0) notices.push(`This data has no phase ${setting("phase")}.`);
  if (selectedLane() === -1) notices.push("The selected thread isn't among the busiest in this data.");
  if (detailError) notices.push(`${sentence(detailError)} The selected time is shown in less detail.`);
  part("#notice").replaceChildren(...prose(notices.join(" ")));
}

/** @param {Span} time */
function loadInDetail(time) {
  const span = { from: timeOrigin() + time.from, to: timeOrigin() + time.to };
  if (server?.isLive) goTo(narrowedAddress(timePairs(span), { time: "" }));
  else change({ window: setting("time"), time: "" });
}
