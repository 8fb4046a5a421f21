// Run by test_e2b_node.py. Prints the name of each part that has passed.
import assert from 'node:assert/strict'
import { once, EventEmitter } from 'node:events'
import * as e2b from 'e2b'

const calm = { timeoutMs: 3_600_000, requestTimeoutMs: 240_000 }
const metadata = { 'a b': `c&d=${crypto.randomUUID()}` }
const box = await e2b.Sandbox.create({ metadata, envs: { GREETING: 'héllo' }, ...calm })

assert.equal((await box.commands.run('echo $GREETING', calm)).stdout, 'héllo\n')
await assert.rejects(box.commands.run('exit 3', calm), (error) => error.exitCode === 3)
await assert.rejects(box.commands.run('sleep 9999', { timeoutMs: 500 }), e2b.TimeoutError)
const cat = await box.commands.run('cat', { background: true, stdin: true, ...calm })
await box.commands.sendStdin(cat.pid, 'typed')
await box.commands.closeStdin(cat.pid)
assert.equal((await cat.wait()).stdout, 'typed')
console.log('commands')

const large = 'ü'.repeat(200_000)
await box.files.write([{ path: 'work/a"b', data: 'one' }, { path: 'work/empty', data: '' }])
await box.files.write('work/large', new Blob([large]).stream(), { gzip: true, metadata: { kind: 'text' } })
assert.equal(await box.files.read('work/large'), large)
assert.equal(await box.files.read('work/empty'), '')
assert.deepEqual((await box.files.getInfo('work/large')).metadata, { kind: 'text' })
assert.deepEqual((await box.files.list('work')).map((entry) => entry.name), ['a"b', 'empty', 'large'])
assert.equal(await (await fetch(await box.downloadUrl('work/a"b'))).text(), 'one')
await assert.rejects(box.files.read('work/missing'), e2b.FileNotFoundError)
console.log('files')

const changes = new EventEmitter()
const created = once(changes, 'create')
const watch = await box.files.watchDir('work', (event) => changes.emit(event.type, event), { includeEntry: true, ...calm })
await box.files.makeDir('work/new')
const [{ name, entry }] = await created
assert.deepEqual([name, entry.type], ['new', e2b.FileType.DIR])
await watch.stop()
console.log('watch')

let shown = ''
const terminal = await box.pty.create({ cols: 101, rows: 31, onData: (data) => (shown += Buffer.from(data)), ...calm })
await box.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
await terminal.wait()
assert.match(shown, /31 101/)
console.log('terminal')

assert.equal(await box.pause(), true)
const paused = await e2b.Sandbox.list({ query: { metadata } }).nextItems()
assert.deepEqual(paused.map((found) => [found.sandboxId, found.state]), [[box.sandboxId, 'paused']])
const woken = await e2b.Sandbox.connect(box.sandboxId, calm)
assert.equal(await woken.files.read('work/a"b'), 'one')
console.log('pause')

const sleeper = await woken.commands.run('sleep 9999', { background: true, ...calm })
const cut = assert.rejects(sleeper.wait(), e2b.SandboxNotRunningError)
await woken.kill()
await cut
assert.equal(await e2b.Sandbox.kill(box.sandboxId), false)
console.log('kill')
