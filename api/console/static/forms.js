// What a form sends, and what is worth saying of the answer.

export function remarks({ conflicts = [], outputs = [] }) {
  const forgotten = outputs.filter((output) => output.kind === "answer_not_remembered");
  const said = forgotten.map((output) => output.message);
  if (conflicts.length) {
    const others = conflicts.length === 1 ? "another rule" : `${conflicts.length} rules`;
    said.push(`It conflicts with ${others}. ${conflicts[0].resolution}`);
  }
  return said;
}

/** Dotted names nest. A patch holds only what was changed, so it undoes nobody else's edit. */
export function bodyOf(form, submitter) {
  const body = JSON.parse(form.dataset.body ?? "{}");
  for (const field of form.elements) {
    if (!field.name || (field.type === "submit" && field !== submitter)) continue;
    if (form.dataset.method === "PATCH" && isUntouched(field)) continue;
    const names = field.name.split(".");
    const last = names.pop();
    names.reduce((place, name) => (place[name] ??= {}), body)[last] = valueOf(field);
  }
  return body;
}

function isUntouched(field) {
  return field.options ? field.selectedOptions[0].defaultSelected : field.value === field.defaultValue;
}

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  return field.type === "number" ? field.valueAsNumber : field.value || null;
}
