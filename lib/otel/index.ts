import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { LOCK_CHANNELS } from '../core/events.js';
import { TICK_CHANNEL } from '../jobs/run-once.js';
import { LockTelemetry } from './lock-telemetry.js';

let stopRunning: (() => void) | undefined;

/**
 * Reports the locks of every app in this process to the global OpenTelemetry SDK, which may start
 * before or after this call. Returns a function that stops it. A second call changes nothing.
 */
export function instrumentLocks(): () => void {
  if (stopRunning) return stopRunning;
  const telemetry = new LockTelemetry();
  const channels = Object.entries({ ...LOCK_CHANNELS, tick: TICK_CHANNEL });
  const listeners = channels.map(([name, channel]) => {
    const step = name as keyof typeof LOCK_CHANNELS | 'tick';
    return { channel, listener: (event: any) => telemetry[step](event) };
  });
  for (const { channel, listener } of listeners) subscribe(channel, listener);

  const stop = (): void => {
    if (stopRunning !== stop) return;
    stopRunning = undefined;
    for (const { channel, listener } of listeners) unsubscribe(channel, listener);
    telemetry.stop();
  };
  return (stopRunning = stop);
}
