const element = (id) => document.getElementById(id)
const UNREACHABLE = 'The example is not running. Start it with: npm start'

async function put(path, body) {
  const init = { method: 'PUT', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) }
  const { message = '' } = await fetch(path, init).then(
    (response) => response.json(),
    () => ({ message: UNREACHABLE }),
  )
  element('problem').textContent = message
}

function show({ member, lastRevocation, replicas }) {
  element('member').textContent = member
  if (lastRevocation) {
    element('took').textContent =
      `The last revocation took ${lastRevocation.milliseconds.toFixed(1)} ms, through ${lastRevocation.through}.`
  }
  replicas.forEach(({ name, answer, hits, queries }, at) => {
    const rows = element('replicas')
    const row = rows.children[at] ?? rows.appendChild(element('row').content.firstElementChild.cloneNode(true))
    for (const [column, text] of [name, answer, hits, queries].entries()) row.cells[column].textContent = text ?? ''
    row.cells[1].dataset.answer = answer
    const button = row.querySelector('button')
    const label = answer === 'frozen' ? 'Thaw' : 'Freeze'
    // Replacing the text under a pressed button would lose the click.
    if (button.textContent !== label) button.textContent = label
    button.onclick = () => put(`replicas/${name}`, { frozen: answer !== 'frozen' })
  })
}

element('grant').onclick = () => put('role', { granted: true })
element('revoke').onclick = () => put('role', { granted: false })

for (;;) {
  try {
    show(await (await fetch('state', { signal: AbortSignal.timeout(1000) })).json())
  } catch (error) {
    // A replica that was frozen in the middle of an answer holds that one poll up.
    if (error.name !== 'TimeoutError') element('problem').textContent = UNREACHABLE
  }
  await new Promise((resolve) => setTimeout(resolve, 250))
}
