// Tables. A column is {label, cell, style, sort, rising}; the first one names the row.

const ROWS = 10;

const tableRow = (columns, item) => make("tr", columns.map(({ label, cell, style = "" }, i) =>
  (i ? make(`td.${style}`, { "data-label": label }, cell(item)) : make("th", { scope: "row" }, cell(item)))));

function table(columns, items) {
  const head = make("tr", columns.map(({ label, style = "" }) => make(`th.${style}`, { scope: "col" }, label)));
  return make("table", make("thead", head), make("tbody", items.map(item => tableRow(columns, item))));
}

/** A page of a policy's accounts, which the service searches and sorts. Its controls outlast each refresh. */
class PagedTable {
  constructor(name, constraint, columns, sort) {
    this.columns = columns;
    this.query = { constraint, search: "", sort, descending: true, offset: 0, limit: ROWS };
    this.search = make("input", { type: "search", placeholder: "Search", maxlength: 1000, "aria-label": `Search ${name}` });
    this.search.addEventListener("input", () => this.ask({ search: this.search.value.trim(), offset: 0 }));
    const sortable = columns.filter(column => column.sort);
    this.sorter = make("select.sorter", { "aria-label": `Sort ${name}` }, sortable.map(column =>
      [true, false].map(descending => make("option", { value: `${column.sort} ${descending}` }, `${column.label} ${descending ? "↓" : "↑"}`))));
    this.sorter.addEventListener("change", () => {
      const [by, descending] = this.sorter.value.split(" ");
      this.ask({ sort: by, descending: descending === "true", offset: 0 });
    });
    this.heads = columns.map(column => this.head(column));
    [this.earlier, this.later] = [["Previous", -ROWS], ["Next", ROWS]].map(([label, rows]) => {
      const button = make("button", label);
      button.addEventListener("click", () => this.ask({ offset: Math.max(this.query.offset + rows, 0) }));
      return button;
    });
    this.controls = make("span.end", this.search, this.sorter);
    this.body = make("tbody");
    this.position = make("span.faint");
    this.pager = make("div.row.pager", this.position, this.earlier, this.later);
    this.parts = [make("table", { "aria-label": name }, make("thead", make("tr", this.heads)), this.body), this.pager];
  }

  head({ label, sort, rising, style = "" }) {
    const content = sort ? make("button", label) : label;
    if (sort) {
      content.addEventListener("click", () =>
        this.ask({ sort, descending: this.query.sort === sort ? !this.query.descending : !rising, offset: 0 }));
    }
    return make(`th.${style}`, { scope: "col" }, content);
  }

  ask(changes) {
    Object.assign(this.query, changes);
    refreshSoon();
  }

  async load(path) {
    const query = { ...this.query }, page = await get(`${path}/budgets`, query);
    if (!page.accounts.length && query.offset) this.ask({ offset: ROWS * Math.max(Math.ceil(page.matches / ROWS) - 1, 0) });
    return { ...page, query };
  }

  show({ accounts, matches, states, age, time, query }) {
    const all = sum(Object.values(states));
    const nameOf = account => (query.constraint ? account.name.slice(query.constraint.length + 1, -1) : account.name);
    fill(this.body, accounts.map(account => tableRow(this.columns, { ...account, name: nameOf(account), time })));
    this.columns.forEach((column, i) => {
      if (column.sort === query.sort) this.heads[i].setAttribute("aria-sort", query.descending ? "descending" : "ascending");
      else this.heads[i].removeAttribute("aria-sort");
    });
    this.sorter.value = `${this.query.sort} ${this.query.descending}`;
    const range = `${count(query.offset + 1)}–${count(query.offset + accounts.length)} of ${count(matches)}`;
    fill(this.position, matches ? range : all ? "No name has that text" : "None yet", age >= 1 && `, in their order of ${duration(age)} ago`);
    this.earlier.disabled = !query.offset;
    this.later.disabled = query.offset + ROWS >= matches;
    this.earlier.hidden = this.later.hidden = matches <= ROWS;
    this.pager.hidden = matches > 0 && matches <= ROWS && !query.search;
    this.controls.hidden = all < 2 && !this.query.search;
  }
}
