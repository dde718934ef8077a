<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="6" failures="6" errors="0" time="0.548">
  <testsuite name="cart" errors="0" failures="5" skipped="0" timestamp="2027-01-04T10:47:44" time="0.281" tests="5">
    <testcase classname="cart adds up" name="cart adds up" time="0.006">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 42
Received: 41
    at Object.toBe (/home/dev/web/t/cart.test.js:2:57)
    at Promise.finally.completed (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1003:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/home/dev/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/home/dev/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/home/dev/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
    <testcase classname="cart lists rows" name="cart lists rows" time="0.003">
      <failure>Error: expect(received).toEqual(expected) // deep equality

- Expected  - 1
+ Received  + 0

  Array [
    1,
-   2,
  ]
    at Object.toEqual (/home/dev/web/t/cart.test.js:3:42)
    at Promise.finally.completed (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1003:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/home/dev/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/home/dev/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/home/dev/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
    <testcase classname="cart reads name" name="cart reads name" time="0">
      <failure>TypeError: Cannot read properties of undefined (reading &apos;name&apos;)
    at Object.name (/home/dev/web/t/cart.test.js:4:40)
    at Promise.finally.completed (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1003:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/home/dev/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/home/dev/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/home/dev/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
    <testcase classname=" rejects" name=" rejects" time="0.001">
      <failure>Error: expect(received).toThrow()

Received function did not throw
    at Object.toThrow (/home/dev/web/t/cart.test.js:6:41)
    at Promise.finally.completed (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/home/dev/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/home/dev/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/home/dev/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
    <testcase classname=" locks" name=" locks" time="0">
      <failure>Error: cart 7 is locked
    at Object.&lt;anonymous&gt; (/home/dev/web/t/cart.test.js:7:29)
    at Promise.finally.completed (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/home/dev/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/home/dev/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/home/dev/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
  </testsuite>
  <testsuite name="undefined" errors="0" failures="1" skipped="0" timestamp="2027-01-04T10:47:44" time="0.062" tests="1">
    <testcase classname=" taxes" name=" taxes" time="0.004">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 9
Received: 7
    at Object.toBe (/home/dev/web/t/tax.test.js:1:33)
    at Promise.finally.completed (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/home/dev/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/home/dev/node_modules/jest-circus/build/runner.js:111:19)
    at runTestInternal (/home/dev/node_modules/jest-runner/build/index.js:247:16)
    at runTest (/home/dev/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
  </testsuite>
</testsuites>