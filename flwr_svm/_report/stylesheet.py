"""The CSS of report.html. It is a module, since a Flower app bundles only those."""

STYLESHEET = """
:root { color-scheme: light }
body {
  font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 58rem; margin: auto; padding: 1rem 1rem 3rem; overflow-wrap: anywhere
}
h1 { margin: .5rem 0 0 }
h2 {
  margin: 2.6rem 0 .6rem; padding-bottom: .2rem; font-size: 1.45rem;
  border-bottom: 2px solid #1c2430
}
h3 { margin: 1.8rem 0 .3rem; font-size: 1.1rem }
pre { white-space: pre-wrap; background: #f4f6f8; padding: .7rem; border-radius: 6px }
summary { cursor: pointer; color: #0072b2 }
.aside { color: #55606e; margin: .3rem 0 .6rem }
.lead, .warning {
  border-left: 4px solid #0072b2; padding: .4rem .9rem; margin: .7rem 0
}
.warning { border-color: #d55e00; background: #fff6ee }
.alert {
  background: #a3300a; color: #fff; border-radius: 6px; padding: .7rem 1rem;
  margin: .7rem 0; print-color-adjust: exact
}
.alert b { display: block; font-size: 1.25rem }
.methods { font-family: Georgia, serif; line-height: 1.65 }

.tiles, .charts { display: grid; gap: .75rem; margin: 1rem 0 }
.tiles { grid-template-columns: repeat(auto-fit, minmax(9.5rem, 1fr)) }
.tiles div {
  display: flex; flex-direction: column;
  background: #eef4f9; border-radius: 6px; padding: .6rem .9rem
}
.tiles b { margin-top: auto; font-size: 1.9rem; line-height: 1.2 }
.tiles small { min-height: 1.5em; color: #55606e }

.charts { grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
.square {
  grid-template-columns: repeat(auto-fill, minmax(min(var(--side, 17rem), 100%), 1fr));
  align-items: end
}
.pairs { --side: 20rem; max-width: 44rem }
.forest { max-width: 44rem }
figure { margin: 0 }
figcaption span { display: inline-block; margin-left: .9rem; white-space: nowrap }
.key { height: .9rem; margin: 0 .3rem -.1rem 0 }
svg { overflow: visible }
svg text { font-size: 13px; fill: #55606e; text-anchor: middle }
svg .end { text-anchor: end }
svg line { stroke: #dde3ea }
svg .guide { stroke: #9aa5b1 }
svg .clip { overflow: hidden }
svg .error { opacity: .6 }
svg polyline { fill: none }

.scroll { overflow-x: auto }
table { border-collapse: collapse }
th, td {
  padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #dde3ea;
  font-variant-numeric: tabular-nums; overflow-wrap: break-word; max-width: 16rem
}
td { white-space: nowrap }
tr > :first-child { text-align: left; padding-left: 0 }
tbody th { font-weight: 500 }
.bar { display: inline-block; width: 4.5rem; height: .6rem; margin-left: .5rem }
.heat td { border: 2px solid #fff; text-align: center; min-width: 2rem }
.heat thead th + th { text-align: center }
.heat .best { font-weight: 700; outline: 3px solid #e69f00; outline-offset: -3px }
.heat .pruned { font-style: italic }
.cohort th, .cohort td { padding: .2rem .55rem; font-size: .9rem }
.cohort thead small { display: block; font-weight: 400; white-space: nowrap }
.cohort tbody span { display: block; padding-left: 1rem; font-weight: 400 }
.plain td {
  text-align: left; white-space: normal; overflow-wrap: anywhere; max-width: none
}

@media (max-width: 30rem) {
  th, td { padding: .3rem .35rem; font-size: .85rem }
  .bar { width: 1.5rem }
  figcaption b { display: block }
}
"""
