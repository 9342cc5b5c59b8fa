import { inspect } from 'node:util';

/** The numbers of one run. An operation is a lock that was granted and worked under. */
export function figures({ history, faults, violations, excused }) {
  const ended = (wanted) => history.calls.filter(({ outcome }) => outcome === wanted).length;
  return {
    operations: history.holds.size,
    faults: faults.length,
    resumed: [...history.holds.values()].filter(({ resumes }) => resumes).length,
    busy: ended('LOCK_TIMEOUT'),
    unavailable: ended('LOCK_UNAVAILABLE'),
    lost: ended('LOCK_LOST'),
    excused: excused.length,
    violations: violations.length,
  };
}

/** The first violations, each with the faults that came shortly before it. */
export function explain({ violations, faults }) {
  return violations.slice(0, 10).map(({ rule, detail }) => {
    const at = detail.at?.(-1).from ?? detail.askedAt;
    const isNear = ({ from, to }) => from < at + 2000 && to > at - 2000;
    // A complaint has no time, and is made after the last fault.
    const near = at === undefined ? faults.slice(-5) : faults.filter(isNear);
    return inspect({ rule, detail, near }, { depth: 3, breakLength: 200 });
  });
}
